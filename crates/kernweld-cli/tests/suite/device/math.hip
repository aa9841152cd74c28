// Each math function, in float and double, against the host's long double. The bounds are OpenCL's, which libclc keeps.
#include "check.h"

#include <cmath>
#include <limits>

// Inputs spread evenly over [low, high] and, if `everywhere`, each pair of special values and magnitudes of every size.
template <class T> std::vector<T> inputs(T low, T high, bool everywhere, int salt) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values;
  T special[] = {0, -0., 1, -1, 0.5, Limits::max(), Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()};
  for (int i = 0; everywhere && i < 81; i++) values.push_back(special[salt == 1 ? i % 9 : i / 9]);
  while (values.size() < COUNT) {
    auto random = bits(values.size() + salt * COUNT);
    T unit = T(random >> 11) / T(1ull << 53);
    int exponent = int(random % 1021) * (Limits::max_exponent - 8) / 510 - (Limits::max_exponent - 8);
    values.push_back(everywhere && values.size() % 2 ? std::ldexp(2 * unit - 1, exponent) : low + (high - low) * unit);
  }
  return values;
}

template <class T> bool close(T found, long double exact, double ulps) {
  T rounded = T(exact);
  if (std::isnan(rounded)) return std::isnan(found);
  // OpenCL lets a library flush what is subnormal.
  if (std::fabs(rounded) < std::numeric_limits<T>::min()) return std::fabs(found) <= std::numeric_limits<T>::min();
  long double ulp = std::ldexp(1.0L, std::ilogb(rounded) + 1 - std::numeric_limits<T>::digits);
  return found == rounded || std::fabs(found - exact) <= ulps * ulp;
}

template <class T, class Device, class Host>
void accurate(const char *name, double ulps, T low, T high, bool everywhere, Device device, Host host) {
  std::vector<T> xs = inputs(low, high, everywhere, 1), ys = inputs(low, high, everywhere, 2);
  T *x = to_device(xs), *y = to_device(ys);
  std::vector<T> found = on_device<T>([=] __device__(int i) { return device(x[i], y[i]); });
  checks++;
  for (int i = 0; i < COUNT; i++) {
    long double exact = host((long double)xs[i], (long double)ys[i]);
    if (close(found[i], exact, ulps)) continue;
    fprintf(stderr, "%s in %zu bytes, of %.17g and %.17g: %.17g, not %.21Lg\n", name, sizeof(T), xs[i], ys[i], found[i], exact);
    failures++;
    return;
  }
}

#define AGAINST(T, device, host, ulps, low, high, everywhere)                                                          \
  accurate<T>(#device, ulps, low, high, everywhere, [] __device__(T x, T y) { return device; },                        \
              [](long double x, long double y) { return host; })
#define BOTH(device, host, ...) (AGAINST(float, device, host, __VA_ARGS__), AGAINST(double, device, host, __VA_ARGS__))
#define ALL(call, ulps, low, high) BOTH(std::call, std::call, ulps, low, high, true)

template <class T> __host__ __device__ T split(T x) {
  int exponent = 0;
  T whole, fraction = std::frexp(x, &exponent);
  return std::modf(x, &whole) == x - whole ? fraction + exponent : 0;
}

template <class T> __device__ T sine_or_cosine(T x, bool cosine) {
  T both[2];
  sincos(x, both, both + 1);
  return both[cosine];
}

int main() {
  ALL(fabs(x), 0, -9, 9), ALL(floor(x), 0, -9, 9), ALL(ceil(x), 0, -9, 9), ALL(trunc(x), 0, -9, 9);
  ALL(round(x), 0, -9, 9), ALL(rint(x), 0, -9, 9), ALL(sqrt(x), 0.5, 0, 9), ALL(logb(x), 0, -9, 9);
  ALL(copysign(x, y), 0, -9, 9), ALL(fmin(x, y), 0, -9, 9), ALL(fmax(x, y), 0, -9, 9), ALL(fdim(x, y), 0.51, -9, 9);
  ALL(fma(x, y, x), 0.51, -9, 9), ALL(fmod(x, y), 0, -9, 9), ALL(remainder(x, y), 0, -9, 9), ALL(ldexp(x, 5), 0, -9, 9);
  ALL(sin(x), 4, -9, 9), ALL(cos(x), 4, -9, 9), ALL(tan(x), 5, -9, 9);
  ALL(asin(x), 4, -1, 1), ALL(acos(x), 4, -1, 1), ALL(atan(x), 5, -9, 9), ALL(atan2(x, y), 6, -9, 9);
  ALL(sinh(x), 4, -9, 9), ALL(cosh(x), 4, -9, 9), ALL(tanh(x), 5, -9, 9);
  ALL(asinh(x), 4, -9, 9), ALL(acosh(x), 4, 1, 9), ALL(atanh(x), 5, -1, 1);
  ALL(exp(x), 3, -80, 80), ALL(exp2(x), 3, -120, 120), ALL(expm1(x), 3, -9, 9), ALL(pow(x, y), 16, 0, 9);
  ALL(log(x), 3, 0, 9), ALL(log2(x), 3, 0, 9), ALL(log10(x), 3, 0, 9), ALL(log1p(x), 2, -1, 9);
  ALL(cbrt(x), 2, -9, 9), ALL(hypot(x, y), 4, -9, 9), ALL(erf(x), 16, -4, 4), ALL(erfc(x), 16, -4, 4);
  BOTH(std::lgamma(x), std::lgamma(x), 16, 3, 30, false);
  BOTH(std::tgamma(x), std::tgamma(x), 16, -4, 6, false);
  BOTH(split(x), split(x), 0.5, -99, 99, false);
  BOTH(rsqrt(x), 1 / std::sqrt(x), 2, 0, 9, true);
  BOTH(exp10(x), std::pow(10, x), 3, -30, 30, true);
  BOTH(sinpi(x), std::sin(x * M_PIl), 4, -0.9, 0.9, false);
  BOTH(sine_or_cosine(x, y < 0), y < 0 ? std::cos(x) : std::sin(x), 4, -9, 9, true);
  BOTH(min(x, y) + max(x, 1), std::fmin(x, y) + std::fmax(x, 1), 0.51, -9, 9, false);
  AGAINST(float, expf(x) + sinf(y), std::exp(x) + std::sin(y), 4, 1, 3, false);
  AGAINST(float, __expf(x) + __logf(y) + __sinf(x) + __powf(x, y), std::exp(x) + std::log(y) + std::sin(x) + std::pow(x, y), 32, 1, 3, false);

  // Integers and mixed arguments are promoted to double.
  SAME(double, std::sqrt(i) + pow(2.f, i % 9) + std::floor(i), std::sqrt(i) + (1 << i % 9) + i);
  SAME(long, lround(i / 2.f) + std::abs(5 - i) + isnan(i / 3.) + std::ilogb(i + 1.f), (i + 1) / 2 + std::abs(5 - i) + std::ilogb(i + 1.f));
  SAME(float, nextafterf(i + 1, 0), std::nextafter(i + 1.f, 0.f));
  return finish();
}
