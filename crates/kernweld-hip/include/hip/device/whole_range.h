/* The functions for which libclc misses CUDA's error bounds somewhere: it flushes some subnormal results, overflows on
 * the way to others, and takes the gamma function from its logarithm. A part of math.h. */
#pragma once

namespace kernweld_detail {

template <class T> KW_DEVICE T zero_signed_as(T sign, T result) {
  return result == 0 ? ::copysign(T(0), sign) : result;
}

/* Adding 32 is exact where the result is subnormal, and the product is then rounded only once. */
KW_DEVICE float exp(float x) { return __kw_exp(x < -87 ? x + 32 : x) * (x < -87 ? 1.26641655e-14f : 1); }
KW_DEVICE float exp2(float x) { return __kw_exp2(x < -125 ? x + 32 : x) * (x < -125 ? 2.32830644e-10f : 1); }
KW_DEVICE double exp(double x) { return __kw_exp(x); }
KW_DEVICE double exp2(double x) { return __kw_exp2(x); }

/* In the tail, erfc magnifies the rounding of its argument, so what that lost is put back through the derivative. */
KW_DEVICE double normal_distribution(double x) {
#pragma clang fp contract(off)
  const double root = 0.70710678118654757, rest_of_root = -4.8336466567264567e-17;
  double z = -x * root, tail = __kw_erfc(z);
  if (!(z > 0 && z < 30)) return tail / 2;
  double lost = ::fma(-x, root, -z) - x * rest_of_root;
  return ::fma(tail, -lost * (z + ::sqrt(z * z + 1.8)), tail) / 2;
}

/* Long division, in digits that a T holds exactly, so that each step's fma is exact. It gives the remainder. */
template <class T> KW_DEVICE T divide(T x, T y, bool to_nearest, int *low_bits = nullptr) {
  const int DIGIT_BITS = sizeof(T) == 4 ? 20 : 49;
  T rest = ::fabs(x), size = ::fabs(y);
  if (!__builtin_isfinite(x) || !(size > 0)) rest = T(__builtin_nan(""));
  unsigned quotient = 0;
  while (rest >= size) {
    int spare = ::ilogb(rest) - ::ilogb(size) - DIGIT_BITS, shift = spare > 0 ? spare : 0;
    T unit = ::ldexp(size, shift), digit = ::fmax(::trunc(rest / unit), T(1));
    rest = ::fma(-digit, unit, rest);
    if (rest < 0) rest += unit, digit -= 1;
    if (shift < 32) quotient += unsigned((unsigned long long)digit) << shift;
  }
  if (to_nearest && (rest + rest > size || (rest + rest == size && quotient % 2))) rest -= size, quotient++;
  if (low_bits) *low_bits = int(quotient & 0x7fffffff) * (__builtin_signbit(x) == __builtin_signbit(y) ? 1 : -1);
  return __builtin_signbit(x) ? -rest : rest;
}

/* A vector's length or its reciprocal. Scaled to about 1, nothing overflows, and a step of Newton's polishes it. */
template <class T> KW_DEVICE T length(const T *sides, int count, bool wants_reciprocal) {
#pragma clang fp contract(off)
  T longest = 0, squares = 0;
  for (int i = 0; i < count; i++) longest = ::fmax(longest, ::fabs(sides[i]));
  if (__builtin_isinf(longest)) return wants_reciprocal ? 0 : longest;
  int exponent = longest > 0 ? ::ilogb(longest) : 0;
  for (int i = count; i-- > 0;) squares = ::fma(::ldexp(sides[i], -exponent), ::ldexp(sides[i], -exponent), squares);
  if (!wants_reciprocal) return ::ldexp(::sqrt(squares), exponent);
  T reciprocal = 1 / ::sqrt(squares), shortfall = 1, lost = 0;
  for (int i = 0; i < count; i++) {
    T side = ::ldexp(sides[i], -exponent), part = side * reciprocal;
    shortfall = ::fma(-part, part, shortfall), lost = ::fma(part, ::fma(side, reciprocal, -part), lost);
  }
  return longest > 0 ? ::ldexp(::fma(reciprocal, shortfall / 2 - lost, reciprocal), -exponent) : reciprocal;
}

template <class T, class... Rest> KW_DEVICE T length_of(bool wants_reciprocal, T first, Rest... rest) {
  const T sides[] = {first, rest...};
  return length(sides, 1 + sizeof...(rest), wants_reciprocal);
}

/* Stirling's series for z of 10 or more, as two factors, since the whole may overflow where its reciprocal does not. */
KW_DEVICE void stirling(double z, double &first, double &second) {
  const double TERMS[] = {1. / 156, -691. / 360360, 1. / 1188, -1. / 1680, 1. / 1260, -1. / 360, 1. / 12};
  const double ROOT_OF_TWO_PI = 2.5066282746310007;
  double t = 1 / (z * z), series = 0;
  for (double term : TERMS) series = series * t + term;
  first = ::pow(z, z / 2 - 0.25);
  second = first * __kw_exp(-z) * ::fma(ROOT_OF_TWO_PI, __kw_expm1(series / z), ROOT_OF_TWO_PI);
}

KW_DEVICE double gamma(double x) {
#pragma clang fp contract(off)
  if (x == 0) return 1 / x;
  if (x != x || (x < 0 && x == ::floor(x))) return __builtin_nan("");
  if (x > 172) return __builtin_inf();
  // Factorials of up to 22 are doubles, and programs expect to get them exactly.
  if (x == ::floor(x) && x < 24) {
    double factorial = 1;
    while (x > 2) factorial *= --x;
    return factorial;
  }

  // Near zero, divide by x (x + 1) (x + 2) ..., which is kept as two doubles, and so is the last of those sums.
  double z = ::fmin(::fabs(x), 200.), lost = 0, product = 1, rest = 0;
  for (double step = 0; ::fabs(x) < 10; step++) {
    z = x + step, lost = ::fabs(x) > step ? step - (z - x) : x - (z - step);
    if (z >= 10) break;
    double next = product * z;
    rest = ::fma(product, z, -next) + (product * lost + rest * z), product = next;
  }
  double first, second;
  stirling(z, first, second);
  if (x <= -10) return -3.1415926535897932 / (x * __kw_sinpi(x)) / first / second;
  double result = first * second / product, correction = lost * (::log(z) - 0.5 / z) - rest / product;
  return __builtin_isinf(result) ? result : ::fma(result, correction, result);
}

} // namespace kernweld_detail
