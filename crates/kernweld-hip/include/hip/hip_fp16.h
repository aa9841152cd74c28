/* Half precision: __half and __half2. What needs no device library works on the host too. */
#pragma once

#include "hide_macros.h"

#include "hip_runtime.h"

#include <type_traits>

struct __half_raw {
  unsigned short x;
};

struct __half {
  _Float16 data;

  __half() = default;
  template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value || std::is_same<T, _Float16>::value>::type>
  KW_ANYWHERE constexpr __half(T value) : data(_Float16(value)) {}
  KW_ANYWHERE __half(__half_raw raw) : data(__builtin_bit_cast(_Float16, raw)) {}
  KW_ANYWHERE operator __half_raw() const { return __builtin_bit_cast(__half_raw, data); }
  KW_ANYWHERE constexpr operator float() const { return float(data); }
};

struct alignas(4) __half2 {
  __half x, y;

  __half2() = default;
  KW_ANYWHERE constexpr __half2(__half low, __half high) : x(low), y(high) {}
};

using half = __half;
using half2 = __half2;

KW_ANYWHERE unsigned short __half_as_ushort(__half x) { return __half_raw(x).x; }
KW_ANYWHERE short __half_as_short(__half x) { return __half_as_ushort(x); }
KW_ANYWHERE __half __ushort_as_half(unsigned short bits) { return __half_raw{bits}; }
KW_ANYWHERE __half __short_as_half(short bits) { return __ushort_as_half(bits); }

KW_ANYWHERE float __half2float(__half x) { return x; }
KW_ANYWHERE __half __float2half(float x) { return x; }
KW_ANYWHERE __half __float2half_rn(float x) { return x; }
KW_ANYWHERE __half __double2half(double x) { return x; }
KW_ANYWHERE __half2 make_half2(__half low, __half high) { return {low, high}; }
KW_ANYWHERE __half2 __halves2half2(__half low, __half high) { return {low, high}; }
KW_ANYWHERE __half2 __floats2half2_rn(float low, float high) { return {low, high}; }
KW_ANYWHERE __half2 __float22half2_rn(float2 v) { return {v.x, v.y}; }
KW_ANYWHERE __half2 __float2half2_rn(float x) { return {x, x}; }
KW_ANYWHERE __half2 __half2half2(__half x) { return {x, x}; }
KW_ANYWHERE float2 __half22float2(__half2 v) { return make_float2(v.x, v.y); }
KW_ANYWHERE __half __low2half(__half2 v) { return v.x; }
KW_ANYWHERE __half __high2half(__half2 v) { return v.y; }
KW_ANYWHERE float __low2float(__half2 v) { return v.x; }
KW_ANYWHERE float __high2float(__half2 v) { return v.y; }
KW_ANYWHERE __half2 __low2half2(__half2 v) { return {v.x, v.x}; }
KW_ANYWHERE __half2 __high2half2(__half2 v) { return {v.y, v.y}; }
KW_ANYWHERE __half2 __lowhigh2highlow(__half2 v) { return {v.y, v.x}; }
KW_ANYWHERE __half2 __lows2half2(__half2 a, __half2 b) { return {a.x, b.x}; }
KW_ANYWHERE __half2 __highs2half2(__half2 a, __half2 b) { return {a.y, b.y}; }

KW_ANYWHERE __half __hneg(__half x) { return -x.data; }
KW_ANYWHERE __half __habs(__half x) { return __ushort_as_half(__half_as_ushort(x) & 0x7fff); }
KW_ANYWHERE __half2 __hneg2(__half2 v) { return {__hneg(v.x), __hneg(v.y)}; }
KW_ANYWHERE __half2 __habs2(__half2 v) { return {__habs(v.x), __habs(v.y)}; }
KW_ANYWHERE __half operator-(__half x) { return __hneg(x); }
KW_ANYWHERE __half2 operator-(__half2 v) { return __hneg2(v); }
KW_ANYWHERE bool __hisnan(__half x) { return x.data != x.data; }
KW_ANYWHERE bool __hisinf(__half x) { return __half_as_ushort(__habs(x)) == 0x7c00; }

/* The operators are templates so that `h * 2.f` is not ambiguous: it converts h to float. */
#define KW_FOR_HALF(Result) template <class H> KW_ANYWHERE typename std::enable_if<std::is_same<H, __half>::value, Result>::type
#define KW_HALF_PAIRWISE(name) KW_ANYWHERE __half2 name##2(__half2 a, __half2 b) { return {name(a.x, b.x), name(a.y, b.y)}; }
#define KW_HALF_ARITHMETIC(name, op)                                                                                   \
  KW_ANYWHERE __half name(__half a, __half b) { return a.data op b.data; }                                             \
  KW_HALF_PAIRWISE(name)                                                                                               \
  KW_FOR_HALF(__half) operator op(H a, H b) { return name(a, b); }                                                     \
  KW_ANYWHERE __half2 operator op(__half2 a, __half2 b) { return name##2(a, b); }                                      \
  KW_ANYWHERE __half &operator op##=(__half &a, __half b) { return a = a op b; }                                       \
  KW_ANYWHERE __half2 &operator op##=(__half2 &a, __half2 b) { return a = a op b; }
#define KW_HALF_COMPARISON(name, test)                                                                                 \
  KW_ANYWHERE bool __h##name(__half a, __half b) { return test; }                                                      \
  KW_ANYWHERE bool __hb##name##2(__half2 a, __half2 b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); }          \
  KW_HALF_PAIRWISE(__h##name)

KW_HALF_ARITHMETIC(__hadd, +) KW_HALF_ARITHMETIC(__hsub, -) KW_HALF_ARITHMETIC(__hmul, *) KW_HALF_ARITHMETIC(__hdiv, /)
KW_HALF_COMPARISON(eq, a == b) KW_HALF_COMPARISON(ne, a < b || a > b)
KW_HALF_COMPARISON(lt, a < b) KW_HALF_COMPARISON(le, a <= b)
KW_HALF_COMPARISON(gt, a > b) KW_HALF_COMPARISON(ge, a >= b)
KW_ANYWHERE __half2 __h2div(__half2 a, __half2 b) { return a / b; }
KW_ANYWHERE bool operator==(__half2 a, __half2 b) { return __hbeq2(a, b); }
KW_ANYWHERE bool operator!=(__half2 a, __half2 b) { return !(a == b); }
KW_ANYWHERE __half __hmin(__half a, __half b) { return b < a || __hisnan(a) ? b : a; }
KW_ANYWHERE __half __hmax(__half a, __half b) { return b > a || __hisnan(a) ? b : a; }
KW_HALF_PAIRWISE(__hmin) KW_HALF_PAIRWISE(__hmax)

#ifdef __HIP__
KW_DEVICE __half __hfma(__half a, __half b, __half c) { return __builtin_elementwise_fma(a.data, b.data, c.data); }
KW_DEVICE __half2 __hfma2(__half2 a, __half2 b, __half2 c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; }

#define KW_HALF_MATH(name, inFloat)                                                                                    \
  KW_DEVICE __half h##name(__half x) { return inFloat(float(x)); }                                                     \
  KW_DEVICE __half2 h2##name(__half2 v) { return {h##name(v.x), h##name(v.y)}; }
KW_HALF_MATH(sqrt, sqrtf) KW_HALF_MATH(rsqrt, rsqrtf) KW_HALF_MATH(rcp, __frcp_rn)
KW_HALF_MATH(sin, sinf) KW_HALF_MATH(cos, cosf)
KW_HALF_MATH(exp, expf) KW_HALF_MATH(exp2, exp2f) KW_HALF_MATH(exp10, exp10f)
KW_HALF_MATH(log, logf) KW_HALF_MATH(log2, log2f) KW_HALF_MATH(log10, log10f)
KW_HALF_MATH(ceil, ceilf) KW_HALF_MATH(floor, floorf) KW_HALF_MATH(trunc, truncf) KW_HALF_MATH(rint, rintf)

/* Rounding twice in one direction is the same as rounding once, and every integer in half's range is a float. */
#define KW_HALF_INTEGER(word, Integer, suffix)                                                                         \
  KW_DEVICE Integer __half2##word##_##suffix(__half x) { return __float2##word##_##suffix(x); }                        \
  KW_DEVICE __half __##word##2half_##suffix(Integer x) { return __float2half_##suffix(__##word##2float_##suffix(x)); }
#define KW_HALF_INTEGERS(suffix)                                                                                       \
  KW_HALF_INTEGER(int, int, suffix) KW_HALF_INTEGER(uint, unsigned, suffix)                                            \
  KW_HALF_INTEGER(ll, long long, suffix) KW_HALF_INTEGER(ull, unsigned long long, suffix)
#define KW_HALF_DIRECTED(suffix, mode)                                                                                 \
  KW_INSTRUCTION(unsigned short, "h", __kw_half_bits_##suffix, (float x), "cvt." mode ".f16.f32 %0, %1", "f"(x))       \
  KW_DEVICE __half __float2half_##suffix(float x) { return __ushort_as_half(__kw_half_bits_##suffix(x)); }             \
  KW_HALF_INTEGERS(suffix)
KW_HALF_INTEGERS(rn) KW_HALF_DIRECTED(rz, "rz") KW_HALF_DIRECTED(ru, "rp") KW_HALF_DIRECTED(rd, "rm")

KW_DEVICE __half atomicAdd(__half *address, __half value) {
  return (__atomic_fetch_add)(&address->data, value.data, __ATOMIC_RELAXED);
}
KW_DEVICE __half2 atomicAdd(__half2 *address, __half2 value) {
  return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y)};
}
#endif

KW_RESTORE_MACROS
