/* The inverse error functions and Bessel's, which libclc lacks. Floats are computed as doubles. A part of math.h. */
#pragma once

#define KW_SPECIAL static __device__ inline KW_ATTRIBUTE(nodebug)

namespace kernweld_special {

constexpr double ROOT_OF_PI = 1.7724538509055160273, TWO_BY_ROOT_OF_PI = 1.1283791670955125739;

/* exp(x^2), with what rounding the square loses put back. */
KW_SPECIAL double exp_of_square(double x) {
#pragma clang fp contract(off)
  double square = x * x, power = ::exp(square);
  return __builtin_isinf(power) ? power : ::fma(power, ::fma(x, x, -square), power);
}

/* The midpoint rule for (2x / pi) * integral of exp(-t^2) / (t^2 + x^2), in steps of 1/2, and a term for the pole. Its
 * error is exp(-4 pi^2), and every term is positive. */
KW_SPECIAL double erfcx(double x) {
  /* exp(-t^2), from t = 6.25 down to 0.25. */
  const double kWeights[] = {
      1.0848552640429378e-17, 4.37661850287085e-15, 1.0709232382508077e-12, 1.5893910094516368e-10,
      1.4307241918567688e-08, 7.811489408304491e-07, 2.586810022265412e-05, 0.0005195746821548384,
      0.006329715427485747, 0.04677062238395898, 0.2096113871510978, 0.569782824730923, 0.9394130628134758};
  double size = ::fabs(x), sum = 0, t = 6.25;
  for (double weight : kWeights) sum += weight / ::fma(size, size, t * t), t -= 0.5;
  double scaled = size > 1e8 ? 0.56418958354775628695 / size : size * sum / M_PI;
  if (size < 6) scaled += 2 * exp_of_square(size) / (1 + ::exp(4 * M_PI * size));
  return x < 0 ? 2 * exp_of_square(x) - scaled : scaled;
}

/* Winitzki's estimate of erfinv(y), from log(1 - y^2), to 2 parts in 1,000. Two of Halley's steps finish it. */
KW_SPECIAL double estimate_erfinv(double logarithm) {
  double middle = 2 / (M_PI * 0.147) + logarithm / 2, offset = -logarithm / 0.147;
  double root = ::sqrt(middle * middle + offset);
  return ::sqrt(middle > 0 ? offset / (root + middle) : root - middle);
}

/* For |y| up to 1/2. */
KW_SPECIAL double middle_erfinv(double y) {
  if (::fabs(y) < 1e-9) return y * (ROOT_OF_PI / 2);
  double x = ::copysign(estimate_erfinv(::log1p(-y * y)), y);
#pragma nounroll
  for (int round = 0; round < 2; round++) {
    double step = (::erf(x) - y) * ::exp(x * x) / TWO_BY_ROOT_OF_PI;
    x -= step / (1 + x * step);
  }
  return x;
}

/* For z up to 1/2. It solves log(erfc(x)) = log(z), which is nearly straight and does not underflow. */
KW_SPECIAL double tail_erfcinv(double z) {
  if (!(z > 0)) return z == 0 ? __builtin_inf() : __builtin_nan("");
  double logarithm = ::log(z), x = estimate_erfinv(logarithm + ::log(2 - z));
#pragma nounroll
  for (int round = 0; round < 2; round++) {
    double scaled = erfcx(x), slope = -TWO_BY_ROOT_OF_PI / scaled;
    double excess = x < 1.5 ? ::log1p((::erfc(x) - z) / z) : ::log(scaled) - ::fma(x, x, logarithm);
    x -= excess / (slope + excess * (x + slope / 2));
  }
  return x;
}

KW_SPECIAL double erfinv(double y) {
  return ::fabs(y) <= 0.5 ? middle_erfinv(y) : ::copysign(tail_erfcinv(1 - ::fabs(y)), y);
}

KW_SPECIAL double erfcinv(double z) {
  return z >= 0.5 && z <= 1.5 ? middle_erfinv(1 - z) : ::copysign(tail_erfcinv(z < 1 ? z : 2 - z), 1 - z);
}

/* The sum of two doubles, which has 32 digits. The series below lose up to 20 of them near their zeros. */
struct Wide {
  double high, low;
  __device__ constexpr Wide(double high, double low = 0) : high(high), low(low) {}
};

KW_SPECIAL Wide sum_of(double a, double b) {
#pragma clang fp contract(off) reassociate(off)
  double sum = a + b, of_b = sum - a;
  return {sum, (a - (sum - of_b)) + (b - of_b)};
}
KW_SPECIAL Wide operator+(Wide a, Wide b) {
  Wide sum = sum_of(a.high, b.high);
  return sum_of(sum.high, sum.low + (a.low + b.low));
}
KW_SPECIAL Wide operator*(Wide a, Wide b) {
#pragma clang fp contract(off) reassociate(off)
  double product = a.high * b.high;
  return sum_of(product, ::fma(a.high, b.high, -product) + (a.high * b.low + a.low * b.high));
}
KW_SPECIAL Wide operator/(Wide a, Wide b) {
  double quotient = a.high / b.high;
  return sum_of(quotient, (a + b * Wide{-quotient}).high / b.high);
}

/* log(x / 2) plus Euler's constant, from the series of atanh. */
KW_SPECIAL Wide shifted_log(double x) {
  const Wide kLogOfTwo = {0.6931471805599453, 2.3190468138462996e-17}, kEuler = {0.5772156649015329, -4.942915152430645e-18};
  int exponent;
  double fraction = ::frexp(x, &exponent);
  if (fraction < M_SQRT1_2) fraction *= 2, exponent--;
  Wide ratio = Wide{fraction - 1} / sum_of(fraction, 1), square = ratio * ratio, series = {0};
#pragma nounroll
  for (double odd = 43; odd > 0; odd -= 2) series = series * square + Wide{2} / Wide{odd};
  return series * ratio + kLogOfTwo * Wide{exponent - 1.} + kEuler;
}

enum Kind { kFirst, kSecond, kModified };

/* From here on, the asymptotic series come within 1e-17. */
constexpr double kFar = 20;

/* The power series of order 0 or 1. */
KW_SPECIAL double near_bessel(Kind kind, int order, double x) {
  Wide factor = Wide{x / 2} * Wide{kind == kModified ? x / 2 : -x / 2};
  Wide term = {order ? x / 2 : 1}, sum = {0}, harmonics = {order * -0.5}, weighted = {0};
#pragma nounroll
  for (double k = 1; ::fabs(term.high) > 1e-34 || k == 1; k++) {
    sum = sum + term;
    if (kind == kSecond) {
      weighted = weighted + term * harmonics;
      harmonics = harmonics + Wide{-k - order * 0.5} / Wide{k * (k + order)};
    }
    term = term * factor / Wide{k * (k + order)};
  }
  if (kind != kSecond) return sum.high;
  if (order && x < 1e-100) return -M_2_PI / x;
  return M_2_PI * (shifted_log(x) * sum + weighted + (order ? Wide{-1} / Wide{x} : Wide{0})).high;
}

/* Hankel's expansions. */
KW_SPECIAL double far_bessel(Kind kind, int order, double x) {
  double term = 1, even = 0, odd = 0;
#pragma nounroll
  for (int k = 1; k < 2 * kFar && ::fabs(term) > 1e-18; k++) {
    term *= (4 * order - (2 * k - 1) * (2 * k - 1)) / (8. * k) / x;
    (k % 2 ? odd : even) += kind != kModified && k & 2 ? -term : term;
  }
  if (kind == kModified) {
    double half = ::exp(x < 700 ? x : x / 2), scaled = ::fma(half, even - odd, half) / ::sqrt(2 * M_PI * x);
    return x < 700 ? scaled : x > 720 ? __builtin_inf() : scaled * half;
  }
  if (__builtin_isinf(x)) return 0;
  // Times the root of 2, these are the cosine and sine of x - pi/4, turned back by a right angle for each order and kind.
  double cosine = ::cos(x) + ::sin(x), sine = ::sin(x) - ::cos(x);
  for (int turn = order + (kind == kSecond); turn > 0; turn--) {
    double turned = -cosine;
    cosine = sine, sine = turned;
  }
  return ((1 + even) * cosine - odd * sine) / (ROOT_OF_PI * ::sqrt(x));
}

KW_SPECIAL double bessel(Kind kind, int order, double x) {
  if (x != x || (kind == kSecond && x <= 0)) return x == 0 ? -__builtin_inf() : __builtin_nan("");
  double value = ::fabs(x) < kFar ? near_bessel(kind, order, ::fabs(x)) : far_bessel(kind, order, ::fabs(x));
  return order && __builtin_signbit(x) ? -value : value;
}

/* The recurrence is stable upwards, but for the first kind once the order passes x. From there each value is the one
 * before times a ratio, and the ratios are stable downwards. */
KW_SPECIAL double bessel_of_order(Kind kind, int order, double x) {
  if (order < 0) return __builtin_nan("");
  double before = bessel(kind, 0, x), value = bessel(kind, 1, x);
  int reached = 1;
  for (; reached < order && (kind == kSecond || reached < ::fabs(x)) && __builtin_isfinite(value); reached++) {
    double next = 2 * reached / x * value - before;
    before = value, value = next;
  }
  if (kind == kFirst && reached < order) {
    double ratio = 0;
    for (double k = order + 20 + ::floor(10 * ::cbrt(double(order))); k > reached; k--) {
      ratio = x / (2 * k - x * ratio);
      if (k <= order) value *= ratio;
    }
  }
  return order ? value : before;
}

} // namespace kernweld_special
