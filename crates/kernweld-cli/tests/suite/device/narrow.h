// bfloat16 against exact arithmetic that is rounded once, and complex numbers against the standard library's.
#pragma once
#include "check.h"

#include <hip/hip_bf16.h>
#include <hip/hip_complex.h>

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

inline void check_bfloat16() {
  using B = __hip_bfloat16;
  using Exact = long double;
#define OPERANDS(T, use) [&](T a, T b, T c) { return use; }(eight_digits(x), eight_digits(y), eight_digits(X))
#define ROUNDED(device, host) SAME(float, OPERANDS(B, float(device)), OPERANDS(Exact, to_eight_digits(host)))
  ROUNDED(a + b, a + b), ROUNDED(__hmul(a, b), a * b), ROUNDED(__hfma(a, b, c), a * b + c);
  ROUNDED(__high2float(__hsub2(make_bfloat162(c, a), __bfloat162bfloat162(b))), a - b);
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

inline void check_complex() {
  using Z = std::complex<double>;
  // The divisor's square would overflow.
  SAME(long, lround(1e9 * hipCimag(hipCdiv(make_hipDoubleComplex(i * 1e200, 3e200), make_hipDoubleComplex(2e200, -i * 1e200)))),
       lround(1e9 * (Z(i, 3) / Z(2, -i)).imag()));
  SAME(float, hipCrealf(hipCfmaf(make_hipComplex(i, 2), hipConjf(make_hipComplex(5, i)), make_hipComplex(hipCabsf({3, 4}), 0))),
       (Z(i, 2) * Z(5, -i)).real() + 5);
}
