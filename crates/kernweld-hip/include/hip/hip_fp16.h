/* Half precision: __half and __half2. What needs no device library works on the host too. */
#pragma once

#include "hide_macros.h"

#include "hip_runtime.h"

#include <type_traits>

struct __half_raw {
  unsigned short x;
};

struct __half2_raw {
  unsigned short x, y;
};

struct __hip_bfloat16;

struct __half {
  union {
    _Float16 data;
    unsigned short __x;
  };

  __half() = default;
  template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value || std::is_same<T, _Float16>::value>::type>
  KW_ANYWHERE constexpr __half(T value) : data(_Float16(value)) {}
  template <class T, typename std::enable_if<std::is_same<T, __hip_bfloat16>::value, bool>::type = true>
  KW_ANYWHERE constexpr explicit __half(T other) : __half(float(other)) {}
  KW_ANYWHERE constexpr __half(__half_raw raw) : data(__builtin_bit_cast(_Float16, raw.x)) {}
  KW_ANYWHERE constexpr operator __half_raw() const { return {__builtin_bit_cast(unsigned short, data)}; }
  KW_ANYWHERE constexpr operator float() const { return float(data); }

  /* As templates, these leave the type trivially copyable. */
  template <class T, typename std::enable_if<std::is_same<T, __half>::value, int>::type = 0>
  KW_ANYWHERE __half(const volatile T &other) : data(other.data) {}
  template <class = void> KW_ANYWHERE void operator=(const __half &other) volatile { data = other.data; }
  KW_ANYWHERE operator float() const volatile { return float(data); }
};

#ifdef KW_HAS_KERNELS
KW_DEVICE __half __hfma(__half a, __half b, __half c) { return __builtin_elementwise_fma(a.data, b.data, c.data); }

#define KW_HALF_DIRECTED(suffix, mode)                                                                                 \
  KW_INSTRUCTION(unsigned short, "h", __kw_half_bits_##suffix, (float x), "cvt." mode ".f16.f32 %0, %1", "f"(x))       \
  KW_DEVICE __half __float2half_##suffix(float x) { return __half_raw{__kw_half_bits_##suffix(x)}; }
KW_HALF_DIRECTED(rz, "rz") KW_HALF_DIRECTED(ru, "rp") KW_HALF_DIRECTED(rd, "rm")

KW_DEVICE __half atomicAdd(__half *address, __half value) {
  return (__atomic_fetch_add)(&address->data, value.data, __ATOMIC_RELAXED);
}
#endif

#define KW_ONE __half
#define KW_TWO __half2
#define KW_ONE_RAW __half_raw
#define KW_TWO_RAW __half2_raw
#define KW_NAMED(before, after) before##half##after
#define KW_OPERAND(x) (x).data
#include "device/narrow.h"

KW_ANYWHERE __half2 __half2half2(__half x) { return {x, x}; }

using half = __half;
using half2 = __half2;

#define HIPRT_INF_FP16 __ushort_as_half(0x7c00)
#define HIPRT_NAN_FP16 __ushort_as_half(0x7fff)
#define HIPRT_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define HIPRT_MIN_DENORM_FP16 __ushort_as_half(0x0001)
#define HIPRT_ONE_FP16 __ushort_as_half(0x3c00)
#define HIPRT_ZERO_FP16 __ushort_as_half(0x0000)
#define HIPRT_NEG_ZERO_FP16 __ushort_as_half(0x8000)

KW_RESTORE_MACROS
