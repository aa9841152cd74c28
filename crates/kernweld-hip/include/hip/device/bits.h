/* Integer intrinsics, and floats as their bits. */
#pragma once

#ifdef KW_CUDA_SOURCE
#define KW_COUNT int
#else
#define KW_COUNT unsigned
#endif

KW_DEVICE KW_COUNT __popc(unsigned x) { return __builtin_popcount(x); }
KW_DEVICE KW_COUNT __popcll(unsigned long long x) { return __builtin_popcountll(x); }
KW_DEVICE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
KW_DEVICE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
KW_DEVICE KW_COUNT __ffs(int x) { return __builtin_ffs(x); }
KW_DEVICE KW_COUNT __ffsll(long long x) { return __builtin_ffsll(x); }
KW_DEVICE unsigned __brev(unsigned x) { return __builtin_bitreverse32(x); }
KW_DEVICE unsigned long long __brevll(unsigned long long x) { return __builtin_bitreverse64(x); }
KW_DEVICE unsigned __fns(unsigned mask, unsigned base, int offset) { return __nvvm_fns(mask, base, offset); }
KW_DEVICE unsigned __byte_perm(unsigned x, unsigned y, unsigned picks) { return __nvvm_prmt(x, y, picks & 0x7777); }

KW_DEVICE int __mul24(int x, int y) { return __nvvm_mul24_i(x, y); }
KW_DEVICE unsigned __umul24(unsigned x, unsigned y) { return __nvvm_mul24_ui(x, y); }
KW_DEVICE int __mulhi(int x, int y) { return __nvvm_mulhi_i(x, y); }
KW_DEVICE unsigned __umulhi(unsigned x, unsigned y) { return __nvvm_mulhi_ui(x, y); }
KW_DEVICE long long __mul64hi(long long x, long long y) { return __nvvm_mulhi_ll(x, y); }
KW_DEVICE unsigned long long __umul64hi(unsigned long long x, unsigned long long y) { return __nvvm_mulhi_ull(x, y); }
KW_DEVICE unsigned __sad(int x, int y, unsigned sum) { return __nvvm_sad_i(x, y, sum); }
KW_DEVICE unsigned __usad(unsigned x, unsigned y, unsigned sum) { return __nvvm_sad_ui(x, y, sum); }
KW_DEVICE int __hadd(int x, int y) { return (x & y) + ((x ^ y) >> 1); }
KW_DEVICE int __rhadd(int x, int y) { return (x | y) - ((x ^ y) >> 1); }
KW_DEVICE unsigned __uhadd(unsigned x, unsigned y) { return (x & y) + ((x ^ y) >> 1); }
KW_DEVICE unsigned __urhadd(unsigned x, unsigned y) { return (x | y) - ((x ^ y) >> 1); }

#define KW_JOINED(high, low) ((unsigned long long)unsigned(high) << 32 | unsigned(low))
KW_DEVICE unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) { return KW_JOINED(high, low) << by % 32 >> 32; }
KW_DEVICE unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) { return KW_JOINED(high, low) >> by % 32; }
KW_DEVICE unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned by) { return by < 32 ? __funnelshift_l(low, high, by) : low; }
KW_DEVICE unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned by) { return by < 32 ? __funnelshift_r(low, high, by) : high; }

KW_DEVICE int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
KW_DEVICE unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
KW_DEVICE float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
KW_DEVICE float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
KW_DEVICE long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
KW_DEVICE double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
KW_DEVICE int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
KW_DEVICE int __double2loint(double x) { return __double_as_longlong(x); }
KW_DEVICE double __hiloint2double(int high, int low) { return __longlong_as_double(KW_JOINED(high, low)); }
