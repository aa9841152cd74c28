// Intrinsics, warp functions, atomics, vectors and halves, against plain host code.
#include "check.h"
#include "narrow.h"

#include <hip/hip_fp16.h>

#include <cfenv>
#include <complex>

using Wide = unsigned long long;

template <class F> Wide sum(int count, F term) {
  Wide total = 0;
  for (int k = 0; k < count; k++) total += term(k);
  return total;
}

void integers() {
  SAME(int, __popc(x) + __popcll(X), sum(64, [&](int k) { return (Wide(x) >> k & 1) + (X >> k & 1); }));
  SAME(int, __clz(x), sum(32, [&](int k) { return x >> k == 0; }));
  SAME(int, __clzll(X >> i % 64), sum(64, [&](int k) { return X >> i % 64 >> k == 0; }));
  SAME(int, __ffs(x) + __ffsll(X), ffs(x) + ffsll(X));
  SAME(unsigned, __brev(x), sum(32, [&](int k) { return (x >> k & 1) << (31 - k); }));
  SAME(Wide, __brevll(X), sum(64, [&](int k) { return (X >> k & 1) << (63 - k); }));
  SAME(unsigned, __byte_perm(x, y, i), sum(4, [&](int k) { return ((Wide(y) << 32 | x) >> 8 * (i >> 4 * k & 7) & 255) << 8 * k; }));
  SAME(unsigned, __umul24(x, y), (x & 0xffffff) * (y & 0xffffff));
  SAME(int, __mulhi(x, y), long(int(x)) * int(y) >> 32);
  SAME(Wide, __umul64hi(X, Y), (unsigned __int128)X * Y >> 64);
  SAME(unsigned, __usad(x, y, i), (x > y ? x - y : y - x) + i);
  SAME(int, __rhadd(int(x), int(y)), (long(int(x)) + int(y) + 1) >> 1);
  SAME(unsigned, __funnelshift_l(x, y, i), i % 32 ? y << i % 32 | x >> (32 - i % 32) : y);
  SAME(unsigned, __funnelshift_rc(x, y, i), (Wide(y) << 32 | x) >> std::min(i, 32));
  SAME(Wide, __double_as_longlong(__hiloint2double(x, y)), Wide(x) << 32 | y);
}

// `volatile` keeps the host's compiler from doing the arithmetic in another mode.
template <class T, class F> T rounded(int mode, F compute) {
  fesetround(mode);
  volatile F held = compute;
  volatile T result = const_cast<F &>(held)();
  fesetround(FE_TONEAREST);
  return result;
}

#define ROUNDING(suffix, mode)                                                                                         \
  SAME(float, __fadd_##suffix(x >> 8, 0.1f), rounded<float>(mode, [=] { return float(x >> 8) + 0.1f; }));              \
  SAME(float, __fdiv_##suffix(-i, 7), rounded<float>(mode, [=] { return float(-i) / 7; }));                            \
  SAME(double, __dsqrt_##suffix(y), rounded<double>(mode, [=] { return std::sqrt(double(y)); }));                      \
  SAME(float, __int2float_##suffix(y), rounded<float>(mode, [=] { return float(int(y)); }));                           \
  SAME(int, __float2int_##suffix(i / 4.f - 9), rounded<float>(mode, [=] { return rintf(i / 4.f - 9); }))

void roundings() {
  ROUNDING(rn, FE_TONEAREST), ROUNDING(rz, FE_TOWARDZERO), ROUNDING(ru, FE_UPWARD), ROUNDING(rd, FE_DOWNWARD);
  // Contracted, this would be the product's rounding error.
  SAME(float, __fmul_rn(i + 0.1f, 0.3f) - __fmul_rn(i + 0.1f, 0.3f), 0);
}

void warps() {
  SAME(int, __lane_id() + warpSize + dim3(blockDim).x + hipGridDim_x, i % 32 + 32 + BLOCK + COUNT / BLOCK);
  SAME(int, __shfl(i, 3, 8), i / 8 * 8 + 3);
  SAME(double, __shfl_up(i + 0.1, 2, 16), (i % 16 < 2 ? i : i - 2) + 0.1);
  SAME(Wide, __shfl_down_sync(~0ull, X, 5), bits(i % 32 < 27 ? i + 5 : i));
  SAME(short, __shfl_xor_sync(0xffffffff, short(i), 9), i ^ 9);
  SAME(Wide, __ballot(i % 3 == 0), sum(32, [&](int k) { return Wide((i / 32 * 32 + k) % 3 == 0) << k; }));
  SAME(int, __any(i == 40) + 2 * __all(i < 100), (i / 32 == 1) + 2 * (i < 96));
  SAME(Wide, __match_any_sync(~0ull, Wide(i / 4) << 32), 15ull << i % 32 / 4 * 4);
  SAME(int, __syncthreads_count(i < 70), i < 64 ? 64 : i < 128 ? 6 : 0);
  SAME(int, __syncthreads_and(i < 70) + 2 * __syncthreads_or(i == 200), (i < 64) + 2 * (i >= 192));
}

// Every thread applies the atomic to one cell, which must end as if the host had applied `step` for each index.
#define ATOMIC(T, start, call, step)                                                                                   \
  {                                                                                                                    \
    T *cell = to_device(std::vector<T>(1, start)), value = start;                                                      \
    on_device<T>([=] __device__ OF_INDEX(call));                                                                       \
    for (int k = 0; k < COUNT; k++) value = [&] OF_INDEX(step)(k);                                                     \
    compare(#call, to_host(cell, 1), [&](int) { return value; });                                                      \
  }

void atomics() {
  ATOMIC(int, 5, atomicSub(cell, i), value - i)
  ATOMIC(Wide, 5, atomicAdd_system(cell, X), value + X)
  ATOMIC(float, 0.5, atomicAdd(cell, i), value + i)
  ATOMIC(double, 0.5, atomicAdd_system(cell, x), value + x)
  ATOMIC(int, 0, atomicMin(cell, y), std::min(value, int(y)))
  ATOMIC(unsigned, 0, atomicMax_system(cell, y), std::max(value, y))
  ATOMIC(long long, 0, atomicMax(cell, X), std::max(value, (long long)X))
  ATOMIC(float, 3, atomicMin(cell, int(y)), std::min(value, float(int(y))))
  ATOMIC(unsigned, 0, atomicXor(cell, x), value ^ x)
  ATOMIC(unsigned, ~0u, atomicAnd(cell, ~(1u << i % 20)), value & ~(1u << i % 20))
  ATOMIC(unsigned, 0, atomicInc(cell, 9), (value + 1) % 10)
  ATOMIC(unsigned, 0, atomicDec(cell, 9), (value + 9) % 10)
  ATOMIC(float, 1, atomicExch(cell, 7.f), 7.f)
  ATOMIC(int, 40, atomicCAS(cell, i, 1000 + i), value == i ? 1000 + i : value)
  ATOMIC(double, 40, atomicCAS_system(cell, i, 1000 + i), value == i ? 1000 + i : value)
  ATOMIC(__half, 1, atomicAdd(cell, 2), float(value) + 2)

  int *counter = to_device(std::vector<int>{0});
  ATOMIC(int, 5, __hip_atomic_fetch_add(cell, i, __ATOMIC_ACQ_REL, __HIP_MEMORY_SCOPE_AGENT), value + i)
  ATOMIC(double, 0.5, __hip_atomic_fetch_sub(cell, i, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM), value - i)
  ATOMIC(float, 3, __hip_atomic_fetch_max(cell, int(y), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM), std::max(value, float(int(y))))
  ATOMIC(int, 0, __scoped_atomic_min_fetch(cell, y, __ATOMIC_SEQ_CST, __MEMORY_SCOPE_DEVICE), std::min(value, int(y)))
  ATOMIC(Wide, 5, __atomic_xor_fetch(cell, X, __ATOMIC_ACQUIRE), value ^ X)
  ATOMIC(short, 5, __sync_fetch_and_sub(cell, i), value - i)
  ATOMIC(int, 40, __sync_val_compare_and_swap(cell, i, 1000 + i), value == i ? 1000 + i : value)
  ATOMIC(unsigned, 0, __c11_atomic_fetch_or((_Atomic(unsigned) *)cell, 1u << i % 20, __ATOMIC_SEQ_CST), value | 1u << i % 20)
  ATOMIC(float, 1, (__hip_atomic_store(cell, 7.f, __ATOMIC_SEQ_CST, __HIP_MEMORY_SCOPE_AGENT), 0), 7.f)
  std::vector<int> tickets = on_device<int>([=] __device__(int) { return atomicAdd(counter, 1); });
  std::sort(tickets.begin(), tickets.end());
  compare("what atomicAdd returns", tickets, [](int i) { return i; });
}

static_assert(sizeof(float3) == 12 && alignof(float4) == 16 && alignof(short2) == 4 && sizeof(half2) == 4);

void vectors_and_halves() {
  SAME(float, (make_float4(1, 2, i, 4) * 2 + float4(0.5f)).z, 2 * i + 0.5f);
  SAME(int, (-int2{i, 3} % make_int2(5, 2) << 1).x + (uint3(threadIdx) == make_uint3(1, 0, 0)), -(i % 5) * 2 + (i % BLOCK == 1));
  SAME(unsigned short, __half_as_ushort(__float2half(1 + i / 2048.f)), 0x3c00 + (i + (i >> 1 & 1)) / 2);
  SAME(unsigned short, __half_as_ushort(__float2half_ru(1 + i / 2048.f)), 0x3c00 + (i + 1) / 2);
  SAME(float, __half(i) * __half(0.1f), float(_Float16(i * float(_Float16(0.1f)))));
  SAME(float, __half(i) / __half(7), float(_Float16(i / 7.f)));
  SAME(float, __hfma(half(i), 0.1f, 3), float(_Float16(i * float(_Float16(0.1f)) + 3)));
  SAME(float, __high2float(__floats2half2_rn(1, i) - __float2half2_rn(2)) + __hlt(half(i), 9), i - 2 + (i < 9));
  SAME(int, __half2int_rd(hsqrt(half(i))), int(std::sqrt(i)));
}

void standard_library() {
  SAME(float, (std::complex<float>(i, 2) * std::complex<float>(3, i)).imag(), i * i + 6);
  SAME(int, std::max(i, 9) + min(size_t(i), 5), (i > 9 ? i : 9) + (i < 5 ? i : 5));
  SAME(int, ({ int *volatile cell = new int(i); int read = *cell; delete cell; read; }), i);
}

int main() {
  integers(), roundings(), warps(), atomics(), vectors_and_halves(), standard_library();
  SAME(int, ({ long long before = wall_clock64(); __nanosleep(100); before > 0 && wall_clock64() >= before; }), true);
  check_bfloat16(), check_fp8(), check_complex();
  return finish();
}
