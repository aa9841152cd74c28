/* 8-bit floats, singly and in twos and fours. They only convert, to nearest even, and do so on the host too. */
#pragma once

#include "hide_macros.h"

#include "hip_bf16.h"
#include "hip_fp16.h"

/* E4M3 has no infinity. Nor have the FNUZ formats, whose one NaN stands where -0 would, and whose bias is greater by one. */
enum __hip_fp8_interpretation_t { __HIP_E4M3, __HIP_E5M2, __HIP_E4M3_FNUZ, __HIP_E5M2_FNUZ };

/* A value that is too large becomes infinite, or a NaN where there is no infinity; or else the largest finite one. */
enum __hip_saturation_t { __HIP_NOSAT, __HIP_SATFINITE };

typedef unsigned char __hip_fp8_storage_t;
typedef unsigned short __hip_fp8x2_storage_t;
typedef unsigned __hip_fp8x4_storage_t;

namespace kernweld_detail {

struct Fp8Format {
  bool isFnuz;
  /* `largest` is the bits of the largest finite value. */
  int digits, bias, largest, nan;

  KW_ANYWHERE constexpr Fp8Format(__hip_fp8_interpretation_t kind)
      : isFnuz(kind >= __HIP_E4M3_FNUZ), digits(kind % 2 ? 2 : 3), bias((kind % 2 ? 15 : 7) + isFnuz),
        largest(isFnuz ? 0x7f : kind % 2 ? 0x7b : 0x7e), nan(isFnuz ? 0x80 : 0x7f) {}
};

KW_ANYWHERE float power_of_two(int exponent) { return __builtin_bit_cast(float, (127 + exponent) << 23); }

KW_ANYWHERE float from_fp8(unsigned char bits, Fp8Format format) {
  int size = bits & 0x7f, exponent = size >> format.digits, fraction = size - (exponent << format.digits);
  if (size == format.nan || bits == format.nan || size > format.largest + 1) return __builtin_nanf("");
  float whole = exponent ? fraction + (1 << format.digits) : 2 * fraction;
  float value = size > format.largest ? __builtin_inff() : whole * power_of_two(exponent - format.bias - format.digits);
  return bits & 0x80 ? -value : value;
}

} // namespace kernweld_detail

KW_ANYWHERE __hip_fp8_storage_t __hip_cvt_float_to_fp8(float x, __hip_saturation_t limit, __hip_fp8_interpretation_t kind) {
  const kernweld_detail::Fp8Format format(kind);
  const unsigned bits = __builtin_bit_cast(unsigned, x), size = bits & 0x7fffffff, sign = bits >> 31 << 7;
  if (size > 0x7f800000) return format.nan;
  /* A subnormal loses more digits. Rounding carries into the exponent by itself. */
  const int exponent = int(size >> 23) - 127 + format.bias, below = exponent < 1 ? 1 - exponent : 0;
  const int lost = 23 - format.digits + (below < 8 ? below : 8);
  const unsigned wide = (size & 0x7fffff) | unsigned(exponent + below) << 23;
  const int rounded = (wide + (1u << (lost - 1)) - 1 + (wide >> lost & 1)) >> lost;
  if (rounded > format.largest) return sign | (format.largest + (limit == __HIP_NOSAT));
  return rounded || !format.isFnuz ? sign | rounded : 0;
}

#define KW_PAIR_TO_FP8(two, One, Two, toFloat)                                                                         \
  KW_ANYWHERE __hip_fp8x2_storage_t __hip_cvt_##two##_to_fp8x2(Two pair, __hip_saturation_t limit,                     \
                                                               __hip_fp8_interpretation_t kind) {                      \
    return __hip_cvt_float_to_fp8(toFloat(One{pair.x}), limit, kind) |                                                 \
           __hip_cvt_float_to_fp8(toFloat(One{pair.y}), limit, kind) << 8;                                             \
  }
#define KW_BY_WAY_OF_FLOAT(one, two, One, Two, toFloat)                                                                \
  KW_ANYWHERE __hip_fp8_storage_t __hip_cvt_##one##_to_fp8(One x, __hip_saturation_t limit, __hip_fp8_interpretation_t kind) { \
    return __hip_cvt_float_to_fp8(toFloat(x), limit, kind);                                                            \
  }                                                                                                                    \
  KW_PAIR_TO_FP8(two, One, Two, toFloat)
KW_PAIR_TO_FP8(float2, float, float2, float)
KW_BY_WAY_OF_FLOAT(double, double2, double, double2, kernweld_detail::odd_float)
KW_BY_WAY_OF_FLOAT(halfraw, halfraw2, __half_raw, __half2_raw, __half2float)
KW_BY_WAY_OF_FLOAT(bfloat16raw, bfloat16raw2, __hip_bfloat16_raw, __hip_bfloat162_raw, __bfloat162float)

KW_ANYWHERE __half_raw __hip_cvt_fp8_to_halfraw(__hip_fp8_storage_t bits, __hip_fp8_interpretation_t kind) {
  const float value = kernweld_detail::from_fp8(bits, kind);
  return value != value ? __half_raw{0x7fff} : __half_raw(__half(value));
}
KW_ANYWHERE __half2_raw __hip_cvt_fp8x2_to_halfraw2(__hip_fp8x2_storage_t bits, __hip_fp8_interpretation_t kind) {
  return {__hip_cvt_fp8_to_halfraw(bits, kind).x, __hip_cvt_fp8_to_halfraw(bits >> 8, kind).x};
}

namespace kernweld_detail {

template <class T> struct IsNarrow : std::integral_constant<bool, std::is_same<T, __half>::value || std::is_same<T, __hip_bfloat16>::value> {};

/* What a NaN or an integer out of range becomes is as in a kernel's conversions. */
template <class T> KW_ANYWHERE T from_float(float x, std::true_type /* is an integer */) {
  constexpr T kMost = ~0ull >> (64 - 8 * sizeof(T) + std::is_signed<T>::value), kLeast = T(~kMost);
  return x != x ? 0 : x >= float(kMost) ? kMost : x <= float(kLeast) ? kLeast : T(x);
}
template <class T> KW_ANYWHERE T from_float(float x, std::false_type) { return T(x); }

} // namespace kernweld_detail

/* The constructors saturate. CUDA's conversions are explicit, and HIP's are not. */
#ifdef KW_CUDA_NAMES
#define KW_FP8_EXPLICIT explicit
#else
#define KW_FP8_EXPLICIT
#endif
#define KW_FP8_TYPES(name, kind)                                                                                       \
  struct __hip_fp8_##name {                                                                                            \
    __hip_fp8_storage_t __x;                                                                                           \
    __hip_fp8_##name() = default;                                                                                      \
    template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value>::type>                            \
    KW_ANYWHERE KW_FP8_EXPLICIT __hip_fp8_##name(T x) : __x(__hip_cvt_double_to_fp8(x, __HIP_SATFINITE, kind)) {}      \
    KW_ANYWHERE KW_FP8_EXPLICIT __hip_fp8_##name(float x) : __x(__hip_cvt_float_to_fp8(x, __HIP_SATFINITE, kind)) {}   \
    template <class T, typename std::enable_if<kernweld_detail::IsNarrow<T>::value, int>::type = 0>                    \
    KW_ANYWHERE KW_FP8_EXPLICIT __hip_fp8_##name(T x) : __hip_fp8_##name(float(x)) {}                                  \
    KW_ANYWHERE KW_FP8_EXPLICIT operator float() const { return kernweld_detail::from_fp8(__x, kind); }                \
    template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value || kernweld_detail::IsNarrow<T>::value>::type> \
    KW_ANYWHERE explicit operator T() const {                                                                          \
      using IsInteger = std::integral_constant<bool, std::is_integral<T>::value && !std::is_same<T, bool>::value>;     \
      return kernweld_detail::from_float<T>(kernweld_detail::from_fp8(__x, kind), IsInteger());                        \
    }                                                                                                                  \
  };                                                                                                                   \
  struct __hip_fp8x2_##name {                                                                                          \
    __hip_fp8x2_storage_t __x;                                                                                         \
    __hip_fp8x2_##name() = default;                                                                                    \
    KW_FP8_PAIR(name, kind, float2, float2) KW_FP8_PAIR(name, kind, double2, double2)                                  \
    KW_FP8_PAIR(name, kind, __half2, halfraw2) KW_FP8_PAIR(name, kind, __hip_bfloat162, bfloat16raw2)                  \
    KW_ANYWHERE KW_FP8_EXPLICIT operator __half2() const { return __hip_cvt_fp8x2_to_halfraw2(__x, kind); }            \
    KW_ANYWHERE KW_FP8_EXPLICIT operator float2() const { return make_float2(KW_FP8_AT(kind, 0), KW_FP8_AT(kind, 1)); } \
  };                                                                                                                   \
  struct __hip_fp8x4_##name {                                                                                          \
    __hip_fp8x4_storage_t __x;                                                                                         \
    __hip_fp8x4_##name() = default;                                                                                    \
    template <class Pair>                                                                                              \
    KW_ANYWHERE __hip_fp8x4_##name(Pair low, Pair high)                                                                \
        : __x(__hip_fp8x2_##name(low).__x | unsigned(__hip_fp8x2_##name(high).__x) << 16) {}                           \
    KW_FP8_FOUR(name, float) KW_FP8_FOUR(name, double)                                                                 \
    KW_ANYWHERE KW_FP8_EXPLICIT operator float4() const {                                                              \
      return make_float4(KW_FP8_AT(kind, 0), KW_FP8_AT(kind, 1), KW_FP8_AT(kind, 2), KW_FP8_AT(kind, 3));              \
    }                                                                                                                  \
  };
#define KW_FP8_AT(kind, index) kernweld_detail::from_fp8(__x >> 8 * index, kind)
#define KW_FP8_PAIR(name, kind, Pair, word)                                                                            \
  KW_ANYWHERE KW_FP8_EXPLICIT __hip_fp8x2_##name(Pair pair) : __x(__hip_cvt_##word##_to_fp8x2(pair, __HIP_SATFINITE, kind)) {}
#define KW_FP8_FOUR(name, T)                                                                                           \
  KW_ANYWHERE KW_FP8_EXPLICIT __hip_fp8x4_##name(T##4 v) : __hip_fp8x4_##name(make_##T##2(v.x, v.y), make_##T##2(v.z, v.w)) {}

KW_FP8_TYPES(e4m3, __HIP_E4M3)
KW_FP8_TYPES(e5m2, __HIP_E5M2)
KW_FP8_TYPES(e4m3_fnuz, __HIP_E4M3_FNUZ)
KW_FP8_TYPES(e5m2_fnuz, __HIP_E5M2_FNUZ)

KW_RESTORE_MACROS
