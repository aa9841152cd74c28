// bfloat16 and 8-bit floats against exact arithmetic that is rounded once, and complex numbers against the standard library's.
#pragma once
#include "check.h"

#include <hip/hip_bf16.h>
#include <hip/hip_complex.h>
#include <hip/hip_fp8.h>

#include <complex>

// To 8 digits, by a function such as rintl.
inline float to_eight_digits(long double x, long double (*round)(long double) = rintl) {
  int exponent;
  long double fraction = frexpl(x, &exponent);
  return ldexpl(round(fraction * 256), exponent - 8);
}

__host__ __device__ inline float eight_digits(unsigned word) { return ldexpf(int(word % 511) - 255, int(word >> 9) % 24 - 12); }

// It lies just off the middle between two bfloat16s, by less than a float can tell.
__host__ __device__ inline long long near_a_tie(int i) { return ((2ll * i + 257) << 50) + i % 3 - 1; }

// Not every release of HIP has this, so a program may have its own.
__device__ inline __hip_bfloat162 __float2bfloat162_rn(float x) { return {x, x}; }

inline void check_bfloat16() {
  using B = __hip_bfloat16;
  using Exact = long double;
#define OPERANDS(T, use) [&](T a, T b, T c) { return use; }(eight_digits(x), eight_digits(y), eight_digits(X))
#define ROUNDED(device, host) SAME(float, OPERANDS(B, float(device)), OPERANDS(Exact, to_eight_digits(host)))
  ROUNDED(a + b, a + b), ROUNDED(__hmul(a, b), a * b), ROUNDED(__hfma(a, b, c), a * b + c);
  ROUNDED(__high2float(__hsub2(make_bfloat162(c, a), __float2bfloat162_rn(b))), a - b);
  ROUNDED(hsqrt(__habs(__hmax(a, b))), sqrtl(fabsl(fmaxl(a, b))));
  SAME(float, float(__hfma(B(i % 64 * 2 + 129), B(1.5f), B((i % 3 - 1) * 1e-30f))),
       to_eight_digits((i % 64 * 2 + 129) * 1.5L + (i % 3 - 1) * 1e-9L));
  SAME(float, float(__ll2bfloat16_rn(near_a_tie(i))), to_eight_digits(near_a_tie(i)));
  SAME(float, float(__double2bfloat16(near_a_tie(i) / 4 * -4.)), to_eight_digits(near_a_tie(i) / 4 * -4.));
  SAME(float, float(__float2bfloat16_ru(int(y) / 7.f)), to_eight_digits(int(y) / 7.f, ceill));
  SAME(float, float(__int2bfloat16_rd(y)), to_eight_digits(int(y), floorl));
  SAME(int, __hisnan(__float2bfloat16(__int_as_float(0x7f800001 + i))) + __hisinf(B(i * 1e300)), 1 + (i > 0));

  B *total = to_device(std::vector<B>(2, 0));
  on_device<int>([=] __device__(int i) { return atomicAdd(total + i % 2, B(1 + i % 2)), 0; });
  std::vector<B> totals = to_host(total, 2);
  compare("atomicAdd", std::vector<float>(totals.begin(), totals.end()), [](int i) { return COUNT / 2 * (1 + i); });
}

// Each finite value and each point halfway to the next, with a value just to either side of that.
template <class Fp8> void check_fp8(__hip_fp8_interpretation_t kind, int digits, int bias, int largest, int overflow) {
  auto value = [=] __host__ __device__(int bits) {
    int exponent = bits >> digits, fraction = bits % (1 << digits);
    return ldexp(exponent ? fraction + (1. * (1 << digits)) : 2. * fraction, exponent - bias - digits);
  };
  auto input = [=] __host__ __device__(int i) {
    int below = i % 128 % (largest + 1), step = i / 128 % 4;
    double halfway = (value(below) + value(below + 1)) / 2;
    return (i < 512 ? 1 : -1) * (step ? halfway * (1 + (step - 2) * 1e-12) : value(below));
  };
  auto wanted = [=](int i, int ifTooLarge) {
    int below = i % 128 % (largest + 1), step = i / 128 % 4, size = below + (step == 3 || (step == 2 && below % 2));
    return (size > largest ? ifTooLarge : size) | (i >= 512 && (size || kind < __HIP_E4M3_FNUZ) ? 0x80 : 0);
  };
  compare("to fp8", on_device<int>([=] __device__(int i) { return __hip_cvt_double_to_fp8(input(i), __HIP_NOSAT, kind); }, 1024),
          [=](int i) { return wanted(i, overflow); });
  compare("through fp8", on_device<float>([=] __device__(int i) { return float(Fp8(input(i))); }, 1024),
          [=](int i) { return (i < 512 ? 1 : -1) * value(wanted(i, largest) % 128); });
  compare("ends of fp8", std::vector<int>{std::isnan(float(Fp8(NAN))), Fp8(INFINITY).__x == largest}, [](int) { return 1; });
}

inline void check_fp8() {
  check_fp8<__hip_fp8_e4m3>(__HIP_E4M3, 3, 7, 0x7e, 0x7f);
  check_fp8<__hip_fp8_e5m2>(__HIP_E5M2, 2, 15, 0x7b, 0x7c);
  check_fp8<__hip_fp8_e4m3_fnuz>(__HIP_E4M3_FNUZ, 3, 8, 0x7f, 0x80);
  check_fp8<__hip_fp8_e5m2_fnuz>(__HIP_E5M2_FNUZ, 2, 16, 0x7f, 0x80);
}

inline void check_complex() {
  using Z = std::complex<double>;
  // The divisor's square would overflow.
  SAME(long, lround(1e9 * hipCimag(hipCdiv(make_hipDoubleComplex(i * 1e200, 3e200), make_hipDoubleComplex(2e200, -i * 1e200)))),
       lround(1e9 * (Z(i, 3) / Z(2, -i)).imag()));
  SAME(float, hipCrealf(hipCfmaf(make_hipComplex(i, 2), hipConjf(make_hipComplex(5, i)), make_hipComplex(hipCabsf({3, 4}), 0))),
       (Z(i, 2) * Z(5, -i)).real() + 5);
}
