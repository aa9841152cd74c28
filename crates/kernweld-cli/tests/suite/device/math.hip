// Each math function, in float and double, against the host's long double, over the whole range. The bounds are those
// that CUDA states: how many representable numbers a result may be from the correctly rounded one.
//
// An argument gives the number of inputs for each function, and has the worst of each printed.
#include "check.h"

#include <cmath>
#include <cstring>
#include <limits>

using Exact = long double;
static int sweep = 2048;
static bool is_verbose = false;

// Where functions change their method, overflow, underflow or cross zero.
const double LANDMARKS[] = {0.5,     1,       1.4616321449683623, 2,       3,       M_PI_2,  M_PI,    9.19,    10.05,
                            14.17,   26.55,   27.23,              35.04,   38.53,   44.85,   87.34,   88.72,   89.42,
                            103.97,  126,     128,                149,     171.62,  177.5,   308.25,  323.3,   708.4,
                            709.78,  710.48,  745.13,             1022,    1024,    1074,    4.08e36, 2.556e305};

template <class T> T input(unsigned long long random, int kind, T low, T high) {
  using Limits = std::numeric_limits<T>;
  unsigned long long more = bits(random);
  T unit = T(random >> 11) / T(1ull << 53), sign = more & 1 ? -1 : 1;
  int pick = int(more >> 40), exponents = Limits::max_exponent - Limits::min_exponent + Limits::digits;
  switch (kind) {
  case 0: return sign * std::ldexp((1 + unit) / 2, Limits::max_exponent - pick % exponents);
  case 1: return sign * std::ldexp(unit, pick % 40 - 28);
  case 2: return sign * T(LANDMARKS[pick % std::size(LANDMARKS)] *
                          (1 + std::ldexp(2 * unit - 1, -(pick >> 8) % Limits::digits)));
  case 3: return sign * (pick % 2 ? std::ldexp(unit, Limits::min_exponent + 2 - pick % 31)
                                  : std::ldexp(unit, Limits::max_exponent - pick % 3));
  case 4: return T(std::round(2 * (low + (high - low) * unit))) / 2 +
                 (pick % 2 ? 0 : std::ldexp(sign * unit, -pick % 20));
  default: return low + (high - low) * unit;
  }
}

// Each pair of special values, and then numbers of every size, with more of them in [low, high].
template <class T> std::vector<T> inputs(T low, T high, int which) {
  using Limits = std::numeric_limits<T>;
  T special[] = {0, -0., 1, -1, 0.5, 2, -3, Limits::denorm_min(), -Limits::min(), Limits::max(), -Limits::max(),
                 Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()};
  std::vector<T> values;
  for (int i = 0; i < 14 * 14; i++) values.push_back(special[which ? i / 14 : i % 14]);
  for (int i = values.size(); i < sweep; i++)
    values.push_back(input(bits(2 * i + which), (which ? i / 8 : i) % 8, low, high));
  return values;
}

// A zero of the wrong sign, or a NaN on one side, is as far as can be.
template <class T> double distance(T found, T wanted) {
  if (std::isnan(found) || std::isnan(wanted)) return std::isnan(found) && std::isnan(wanted) ? 0 : INFINITY;
  if (std::signbit(found) != std::signbit(wanted)) return INFINITY;
  unsigned long long a = 0, b = 0;
  memcpy(&a, &found, sizeof(T)), memcpy(&b, &wanted, sizeof(T));
  return a > b ? a - b : b - a;
}

// `host` may decline an input, by giving `ANY`.
const Exact ANY = std::numeric_limits<Exact>::max();

template <class T, class Device>
void accurate(const char *name, double ulps, T low, T high, Device device, Exact (*host)(Exact, Exact)) {
  std::vector<T> xs = inputs(low, high, 0), ys = inputs(low, high, 1);
  T *x = to_device(xs), *y = to_device(ys);
  std::vector<T> found = on_device<T>([=] __device__(int i) { return device(x[i], y[i]); }, sweep);
  require(hipFree(x)), require(hipFree(y));
  int at = 0;
  double worst = -1;
  for (int i = 0; i < sweep; i++) {
    Exact exact = host(xs[i], ys[i]);
    if (double error = distance(found[i], T(exact)); exact != ANY && error > worst) worst = error, at = i;
  }
  checks++, failures += worst > ulps;
  if (worst > ulps || is_verbose)
    fprintf(stderr, "%s in %zu bytes is off by %g of %g, for %.17g and %.17g: %.17g, not %.21Lg\n", name,
            sizeof(T), worst,
            ulps, xs[at], ys[at], found[at], host(xs[at], ys[at]));
}

#define AGAINST(T, device, host, ulps, low, high)                                                                      \
  accurate<T>(#device, ulps, low, high, [] __device__(T x, T y) -> T { return device; },                               \
              [](Exact x, Exact y) -> Exact { using Real [[maybe_unused]] = T; return host; })
#define BOTH(device, host, floats, doubles, ...)                                                                       \
  (AGAINST(float, device, host, floats, __VA_ARGS__), AGAINST(double, device, host, doubles, __VA_ARGS__))
#define ALL(call, ...) BOTH(std::call, std::call, __VA_ARGS__)
// Rounding to long double first would round twice.
#define EXACT(call, ...) BOTH(call, [](Real x, Real y) { return call; }(x, y), 0, 0, __VA_ARGS__)

template <class T> __host__ __device__ T split(T x, bool wants_exponent) {
  int exponent = 0;
  T fraction = std::frexp(x, &exponent);
  return wants_exponent && std::isfinite(x) ? exponent : fraction;
}

template <class T> __host__ __device__ T part(T x, bool wants_whole) {
  T whole, fraction = std::modf(x, &whole);
  return wants_whole ? whole : fraction;
}

// Only the quotient's sign and last three bits are promised.
template <class T> __host__ __device__ T divided(T x, T y, bool wants_quotient) {
  int quotient = 0;
  T rest = std::remquo(x, y, &quotient);
  return wants_quotient && rest == rest ? quotient % 8 : rest;
}

template <class T> __host__ __device__ int whole(T y) {
  return std::fabs(y) < 3000 ? int(y) : y < 0 ? INT_MIN : INT_MAX;
}

template <class T> __device__ T sine_or_cosine(T x, bool cosine) {
  T both[2];
  sincos(x, both, both + 1);
  return both[cosine];
}

// The reduction is exact, so this is accurate at the zeros too.
Exact sine_of_half_turns(Exact x) {
  Exact rest = std::remainder(x, 2.0L), folded = std::fabs(rest) > 0.5 ? std::copysign(1.0L, rest) - rest : rest;
  return folded == 0 ? std::copysign(0.0L, x) : std::sin(folded * M_PIl);
}

Exact cosine_of_half_turns(Exact x) { return std::sin((0.5L - std::fabs(std::remainder(x, 2.0L))) * M_PIl); }

// Far out, rounding the argument even to long double would show, so what that loses is put back.
Exact normal_distribution(Exact x) {
  Exact root = std::sqrt(0.5L), z = -x * root;
  Exact lost = std::fma(-x, root, -z) - x * std::fma(-root, root, 0.5L) / (2 * root);
  return std::fabs(x) < 40 ? std::erfc(z) / 2 - lost * std::exp(-z * z) / std::sqrt(M_PIl) : std::erfc(z) / 2;
}

// CUDA states no bound among the zeros on the left.
template <class T> Exact log_gamma(Exact x) {
  return x < -2.2637 && x > (sizeof(T) == 4 ? -10.001 : -23.0001) ? ANY : std::lgamma(x);
}

// The x at which a falling function crosses zero, by bisection of its exponent and then of its digits.
template <class F> Exact root_of(F falling) {
  Exact low = std::ldexp(1.0L, -1130), high = 30;
  for (int step = 0; step < 72; step++) {
    Exact middle = step < 12 ? std::sqrt(low * high) : (low + high) / 2;
    (falling(middle) > 0 ? low : high) = middle;
  }
  return low;
}

Exact inverse_erfc(Exact z);

Exact inverse_erf(Exact y) {
  if (y == 0 || !(std::fabs(y) <= 0.5)) return y == 0 ? y : std::copysign(inverse_erfc(1 - std::fabs(y)), y);
  return std::copysign(root_of([=](Exact x) { return std::fabs(y) - std::erf(x); }), y);
}

Exact inverse_erfc(Exact z) {
  if (!(z > 0)) return z == 0 ? INFINITY : NAN;
  if (z >= 0.5) return z > 1.5 ? -inverse_erfc(2 - z) : inverse_erf(1 - z);
  return root_of([=](Exact x) { return std::erfc(x) - z; });
}

Exact scaled_erfc(Exact x) {
  if (x < 100) return x < -100 ? INFINITY : std::exp(x * x) * (1 + std::fma(x, x, -x * x)) * std::erfc(x);
  Exact series = 1;
  for (int k = 6; k > 0; k--) series = 1 - series * (k - 0.5L) / (x * x);
  return series / (x * std::sqrt(M_PIl));
}

Exact modified_bessel(int order, Exact x) {
  if (std::fabs(x) > 800) return order ? x * INFINITY : INFINITY;
  Exact term = order ? x / 2 : 1, sum = term;
  for (int k = 1; std::fabs(term) > std::fabs(sum) * 1e-22L; k++) sum += term *= x * x / (4 * k * (k + order));
  return sum;
}

// From 8 on, and for higher orders, CUDA bounds the absolute error. Adding 4 makes that a count of last places.
#define BESSEL(name)                                                                                                   \
  BOTH(Either::name(x), std::fabs(x) < 8 ? name##l(x) : ANY, 9, 7, -8, 8),                                             \
      BOTH(Either::name(x) + 4, std::fabs(x) >= 8 ? name##l(x) + 4 : ANY, 4, 100, -60, 60)
#define EITHER(name)                                                                                                   \
  __device__ float name(float x) { return ::name##f(x); }                                                              \
  __device__ double name(double x) { return ::name(x); }
namespace Either {
EITHER(j0) EITHER(j1) EITHER(y0) EITHER(y1)
}

int main(int count, char **arguments) {
  if (count > 1) sweep = atoi(arguments[1]) / BLOCK * BLOCK, is_verbose = true;
  EXACT(std::fabs(x), -9, 9), EXACT(std::floor(x), -9, 9), EXACT(std::ceil(x), -9, 9), EXACT(std::trunc(x), -9, 9);
  EXACT(std::round(x), -9, 9), EXACT(std::rint(x), -9, 9), EXACT(std::sqrt(x), 0, 9), EXACT(std::logb(x), -9, 9);
  EXACT(std::copysign(x, y), -9, 9), EXACT(std::fmin(x, y) + 0, -9, 9), EXACT(std::fmax(x, y) + 0, -9, 9);
  EXACT(std::fdim(x, y), -9, 9), EXACT(std::fma(x, y, x), -9, 9), EXACT(std::nextafter(x, y), -9, 9);
  EXACT(std::fmod(x, y), -9, 9), EXACT(std::remainder(x, y), -9, 9);
  EXACT(divided(x, y, false), -9, 9), EXACT(divided(x, y, true), -9, 9);
  EXACT(std::ldexp(x, whole(y)), -1100, 1100), EXACT(split(x, y < 0), -9, 9), EXACT(part(x, y < 0), -9, 9);
  EXACT(x != 0 && std::isfinite(x) ? std::ilogb(x) : 0, -9, 9);

  ALL(sin(x), 2, 2, -9, 9), ALL(cos(x), 2, 2, -9, 9), ALL(tan(x), 4, 2, -9, 9);
  BOTH(sine_or_cosine(x, y < 0), y < 0 ? std::cos(x) : std::sin(x), 2, 2, -9, 9);
  BOTH(sinpi(x), sine_of_half_turns(x), 1, 2, -9, 9), BOTH(cospi(x), cosine_of_half_turns(x), 1, 2, -9, 9);
  ALL(asin(x), 2, 2, -1, 1), ALL(acos(x), 2, 2, -1, 1), ALL(atan(x), 2, 2, -9, 9), ALL(atan2(x, y), 3, 2, -9, 9);
  ALL(sinh(x), 3, 2, -9, 9), ALL(cosh(x), 2, 1, -9, 9), ALL(tanh(x), 2, 1, -3, 3);
  ALL(asinh(x), 3, 3, -9, 9), ALL(acosh(x), 4, 3, 1, 9), ALL(atanh(x), 3, 2, -1, 1);
  ALL(exp(x), 2, 1, -110, 90), ALL(exp2(x), 2, 1, -160, 130), ALL(expm1(x), 1, 1, -3, 3), ALL(pow(x, y), 4, 2, -60, 60);
  BOTH(exp10(x), std::pow(10.0L, x), 2, 1, -46, 39);
  ALL(log(x), 1, 1, 0, 3), ALL(log2(x), 1, 1, 0, 3), ALL(log10(x), 2, 1, 0, 3), ALL(log1p(x), 1, 1, -1, 3);
  ALL(cbrt(x), 1, 1, -9, 9), ALL(hypot(x, y), 3, 2, -9, 9);
  BOTH(rsqrt(x), 1 / std::sqrt(x), 2, 1, 0, 9), BOTH(rcbrt(x), 1 / std::cbrt(x), 1, 1, -9, 9);
  BOTH(rhypot(x, y), 1 / std::hypot(x, y), 2, 1, -9, 9);
  BOTH(norm3d(x, y, x), std::hypot(std::hypot(x, y), x), 3, 2, -9, 9);
  BOTH(rnorm3d(y, y, x), 1 / std::hypot(std::hypot(y, y), x), 2, 1, -9, 9);
  ALL(erf(x), 2, 2, -4, 4), ALL(erfc(x), 4, 5, -2, 28), BOTH(normcdf(x), normal_distribution(x), 5, 5, -39, 6);
  BOTH(std::lgamma(x), log_gamma<Real>(x), 6, 4, -30, 30), ALL(tgamma(x), 5, 10, -190, 175);
  BOTH(erfinv(x), inverse_erf(x), 2, 5, -1, 1), BOTH(erfcinv(x), inverse_erfc(x), 4, 6, 0, 2);
  BOTH(erfcx(x), scaled_erfc(x), 4, 4, -3, 9), BOTH(normcdfinv(x), 0 - M_SQRT2l * inverse_erfc(2 * x), 5, 8, 0, 1);
  BOTH(cyl_bessel_i0(x), modified_bessel(0, x), 6, 6, -40, 40), BOTH(cyl_bessel_i1(x), modified_bessel(1, x), 6, 6, -40, 40);
  BESSEL(j0), BESSEL(j1), BESSEL(y0), BESSEL(y1);
  AGAINST(double, jn(40, x) + 4, jnl(40, x) + 4, 100, -90, 90);
  AGAINST(double, yn(5, x) + 4, x > 6 ? ynl(5, x) + 4 : ANY, 100, 0, 90);
  AGAINST(double, norm4d(x, y, y, x), std::hypot(x, y) * M_SQRT2l, 2, -9, 9);
  AGAINST(float, rnorm4df(x, y, y, x), M_SQRT1_2l / std::hypot(x, y), 2, -9, 9);

  BOTH(min(x, y) + 0, std::fmin(x, y) + 0, 0, 0, -9, 9), BOTH(max(x, 1), std::fmax(x, 1), 0, 0, -9, 9);
  AGAINST(float, __expf(x) + __logf(y) + __sinf(x) + __powf(x, y),
          x >= 1 && x <= 3 && y >= 1 && y <= 3 ? std::exp(x) + std::log(y) + std::sin(x) + std::pow(x, y) : ANY,
          32, 1, 3);

  // Integers and mixed arguments are promoted to double.
  SAME(double, std::sqrt(i) + pow(2.f, i % 9) + std::floor(i), std::sqrt(i) + (1 << i % 9) + i);
  SAME(long, lround(i / 2.f) + std::abs(5 - i) + isnan(i / 3.) + std::ilogb(i + 1.f),
       (i + 1) / 2 + std::abs(5 - i) + std::ilogb(i + 1.f));
  SAME(float, nextafterf(i + 1, 0) + expf(0), std::nextafter(i + 1.f, 0.f) + 1);
  return finish();
}
