/* bfloat16: __hip_bfloat16 and __hip_bfloat162. Each operation is done in float and rounded to nearest even. A float has
 * more than twice the digits, so that gives what one rounding would. */
#pragma once

#include "hide_macros.h"

#include "hip_runtime.h"

#include <type_traits>

namespace kernweld_detail {

/* A value is rounded "to odd" by taking the neighbour whose last bit is set, unless it is exact. Rounding that to fewer
 * digits then gives what rounding the value itself would. `lost` is the value less `near`. */
template <class Bits, class T> KW_ANYWHERE constexpr T to_odd(T near, double lost) {
  return !(lost < 0 || lost > 0) || __builtin_bit_cast(Bits, near) % 2
             ? near
             : __builtin_bit_cast(T, Bits(__builtin_bit_cast(Bits, near) + (near == 0 || (lost > 0) == (near > 0) ? 1 : -1)));
}

KW_ANYWHERE constexpr float odd_float(float x) { return x; }
KW_ANYWHERE constexpr float odd_float(double x) { return to_odd<unsigned>(float(x), x - float(x)); }

KW_ANYWHERE constexpr double lost_in_sum(double a, double b, double sum) { return (a - (sum - (sum - a))) + (b - (sum - a)); }
KW_ANYWHERE constexpr float odd_sum(double a, double b) {
  return odd_float(to_odd<unsigned long long>(a + b, lost_in_sum(a, b, a + b)));
}

template <class T> KW_ANYWHERE constexpr float odd_float(T x, std::true_type /* is a long integer */) {
  return odd_sum(double(x - x % 2048), double(x % 2048));
}
template <class T> KW_ANYWHERE constexpr float odd_float(T x, std::false_type) {
  return sizeof(T) <= 2 || std::is_same<T, float>::value ? float(x) : odd_float(double(x));
}

/* `carry` is added below the last digit that is kept. */
KW_ANYWHERE constexpr unsigned short upper_bits(float x, unsigned carry) {
  return x != x ? 0x7fff : (__builtin_bit_cast(unsigned, x) + carry) >> 16;
}
KW_ANYWHERE constexpr unsigned short nearest_upper_bits(float x) {
  return upper_bits(x, 0x7fff + (__builtin_bit_cast(unsigned, x) >> 16 & 1));
}

} // namespace kernweld_detail

struct __hip_bfloat16_raw {
  unsigned short x;
};

struct __hip_bfloat162_raw {
  unsigned short x, y;
};

struct __half;

struct __hip_bfloat16 {
  union {
    unsigned short __x, data;
  };

  __hip_bfloat16() = default;
  template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value>::type>
  KW_ANYWHERE constexpr __hip_bfloat16(T value)
      : __x(kernweld_detail::nearest_upper_bits(kernweld_detail::odd_float(
            value, std::integral_constant<bool, std::is_integral<T>::value && sizeof(T) == 8>()))) {}
  template <class T, typename std::enable_if<std::is_same<T, __half>::value, bool>::type = true>
  KW_ANYWHERE constexpr explicit __hip_bfloat16(T other) : __hip_bfloat16(float(other)) {}
  KW_ANYWHERE constexpr __hip_bfloat16(__hip_bfloat16_raw raw) : __x(raw.x) {}
  KW_ANYWHERE constexpr operator __hip_bfloat16_raw() const { return {__x}; }
  KW_ANYWHERE constexpr operator float() const { return __builtin_bit_cast(float, unsigned(__x) << 16); }
  static KW_ANYWHERE constexpr __hip_bfloat16 round_to_bfloat16(float x) { return x; }

  /* As templates, these leave the type trivially copyable. */
  template <class T, typename std::enable_if<std::is_same<T, __hip_bfloat16>::value, int>::type = 0>
  KW_ANYWHERE __hip_bfloat16(const volatile T &other) : __x(other.__x) {}
  template <class = void> KW_ANYWHERE void operator=(const __hip_bfloat16 &other) volatile { __x = other.__x; }
  KW_ANYWHERE operator float() const volatile { return __builtin_bit_cast(float, unsigned(__x) << 16); }
};

#ifdef KW_HAS_KERNELS
KW_DEVICE __hip_bfloat16 __hfma(__hip_bfloat16 a, __hip_bfloat16 b, __hip_bfloat16 c) {
  return kernweld_detail::odd_sum(double(float(a)) * float(b), float(c));
}

#define KW_BFLOAT_DIRECTED(suffix, carry)                                                                              \
  KW_DEVICE __hip_bfloat16 __float2bfloat16_##suffix(float x) {                                                        \
    return __hip_bfloat16_raw{kernweld_detail::upper_bits(x, carry)};                                                  \
  }
KW_BFLOAT_DIRECTED(rz, 0) KW_BFLOAT_DIRECTED(ru, x > 0 ? 0xffff : 0) KW_BFLOAT_DIRECTED(rd, x < 0 ? 0xffff : 0)

KW_DEVICE __hip_bfloat16 atomicAdd(__hip_bfloat16 *address, __hip_bfloat16 value) {
  for (__hip_bfloat16 expected = *(volatile __hip_bfloat16 *)address;;) {
    unsigned short found = atomicCAS(&address->__x, expected.__x, __hip_bfloat16(float(expected) + float(value)).__x);
    if (found == expected.__x) return expected;
    expected.__x = found;
  }
}
#endif

#define KW_ONE __hip_bfloat16
#define KW_TWO __hip_bfloat162
#define KW_ONE_RAW __hip_bfloat16_raw
#define KW_TWO_RAW __hip_bfloat162_raw
#define KW_NAMED(before, after) before##bfloat16##after
#define KW_OPERAND(x) float(x)
#include "device/narrow.h"

KW_ANYWHERE __hip_bfloat162 __bfloat162bfloat162(__hip_bfloat16 x) { return {x, x}; }

#define HIPRT_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define HIPRT_NAN_BF16 __ushort_as_bfloat16(0x7fff)
#define HIPRT_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define HIPRT_MIN_DENORM_BF16 __ushort_as_bfloat16(0x0001)
#define HIPRT_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define HIPRT_ZERO_BF16 __ushort_as_bfloat16(0x0000)
#define HIPRT_NEG_ZERO_BF16 __ushort_as_bfloat16(0x8000)

KW_RESTORE_MACROS
