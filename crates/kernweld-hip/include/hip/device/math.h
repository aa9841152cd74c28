/* <cmath> for devices: an instruction where PTX has an exact one, and otherwise libclc, which clang links and inlines.
 *
 * This must come before the host's <cmath>. Clang lets a device call a constexpr function, such as std::exp(float),
 * unless a device function of that signature is already declared, and those bodies call the host's library. */
#pragma once

#include "../hip_common.h"

#include <type_traits>

namespace kernweld_detail {

template <class... T> struct AllArithmetic : std::true_type {};
template <class T, class... Rest>
struct AllArithmetic<T, Rest...> : std::conditional<std::is_arithmetic<T>::value, AllArithmetic<Rest...>, std::false_type>::type {};

template <class Result, class... T> using IfArithmetic = typename std::enable_if<AllArithmetic<T...>::value, Result>::type;

} // namespace kernweld_detail

/* The host pass compiles no device function, and is quicker for not reading their bodies. */
#ifdef KW_DEVICE_PASS
#define KW_COMPUTED(...) __VA_ARGS__
#else
#define KW_COMPUTED(...) Real()
#endif

/* name(double), name(float), namef(float), and the promotion of integers and mixed arguments to double. */
#ifdef KW_DEVICE_PASS
#define KW_MATH_FOR(T, name, result, parameters, body)                                                                 \
  KW_DEVICE result name parameters {                                                                                   \
    using Real __attribute__((unused)) = T;                                                                            \
    return body;                                                                                                       \
  }
#else
#define KW_MATH_FOR(T, name, result, parameters, body) static __device__ result name parameters { __builtin_trap(); }
#endif
#define KW_MATH(name, R, P, body)                                                                                      \
  KW_MATH_FOR(double, name, R(double), P(double), body)                                                                \
  KW_MATH_FOR(float, name, R(float), P(float), body)                                                                   \
  KW_MATH_FOR(float, name##f, R(float), P(float), body)                                                                \
  P##_PROMOTED(name, R(double))
#define KW_STANDARD(name, R, P, body)                                                                                  \
  KW_MATH(name, R, P, body)                                                                                            \
  namespace std {                                                                                                      \
  using ::name;                                                                                                        \
  using ::name##f;                                                                                                     \
  }

/* Results. */
#define KW_REAL(T) T
#define KW_INT(T) int
#define KW_LONG(T) long
#define KW_LONG_LONG(T) long long
#define KW_VOID(T) void

/* Parameter lists. */
#define KW_X(T) (T x)
#define KW_X_PROMOTED(name, R)                                                                                         \
  template <class A> KW_DEVICE kernweld_detail::IfArithmetic<R, A> name(A x) { return name(double(x)); }
#define KW_XY(T) (T x, T y)
#define KW_XY_PROMOTED(name, R)                                                                                        \
  template <class A, class B> KW_DEVICE kernweld_detail::IfArithmetic<R, A, B> name(A x, B y) {                        \
    return name(double(x), double(y));                                                                                 \
  }
#define KW_XYZ(T) (T x, T y, T z)
#define KW_XYZ_PROMOTED(name, R)                                                                                       \
  template <class A, class B, class C> KW_DEVICE kernweld_detail::IfArithmetic<R, A, B, C> name(A x, B y, C z) {       \
    return name(double(x), double(y), double(z));                                                                      \
  }
#define KW_XN(T) (T x, int n)
#define KW_XN_PROMOTED(name, R)                                                                                        \
  template <class A> KW_DEVICE kernweld_detail::IfArithmetic<R, A> name(A x, int n) { return name(double(x), n); }
#define KW_XL(T) (T x, long n)
#define KW_XL_PROMOTED(name, R)
#define KW_X_INT(T) (T x, int *out)
#define KW_X_INT_PROMOTED(name, R)                                                                                     \
  template <class A> KW_DEVICE kernweld_detail::IfArithmetic<R, A> name(A x, int *out) { return name(double(x), out); }
#define KW_X_REAL(T) (T x, T * out)
#define KW_X_REAL_PROMOTED(name, R)
#define KW_XY_INT(T) (T x, T y, int *out)
#define KW_XY_INT_PROMOTED(name, R)
#define KW_X_PAIR(T) (T x, T * sine, T * cosine)
#define KW_X_PAIR_PROMOTED(name, R)

/* libclc's symbols are those of OpenCL's overloads. */
#define KW_LIBCLC(name, length, R, P, floats, doubles)                                                                 \
  __device__ R(float) __kw_##name P(float) __asm__("_Z" #length #name #floats);                                        \
  __device__ R(double) __kw_##name P(double) __asm__("_Z" #length #name #doubles);
#define KW_UNARY(name, length) KW_LIBCLC(name, length, KW_REAL, KW_X, f, d) KW_STANDARD(name, KW_REAL, KW_X, __kw_##name(x))
#define KW_BINARY(name, length)                                                                                        \
  KW_LIBCLC(name, length, KW_REAL, KW_XY, ff, dd) KW_STANDARD(name, KW_REAL, KW_XY, __kw_##name(x, y))
#define KW_EXTENSION(name, length) KW_LIBCLC(name, length, KW_REAL, KW_X, f, d) KW_MATH(name, KW_REAL, KW_X, __kw_##name(x))

#define KW_BUILTIN(name, ...) (sizeof(Real) == 4 ? Real(__builtin_##name##f(__VA_ARGS__)) : Real(__builtin_##name(__VA_ARGS__)))

KW_STANDARD(fabs, KW_REAL, KW_X, KW_BUILTIN(fabs, x))
KW_STANDARD(ceil, KW_REAL, KW_X, KW_BUILTIN(ceil, x))
KW_STANDARD(floor, KW_REAL, KW_X, KW_BUILTIN(floor, x))
KW_STANDARD(trunc, KW_REAL, KW_X, KW_BUILTIN(trunc, x))
KW_STANDARD(round, KW_REAL, KW_X, KW_BUILTIN(round, x))
KW_STANDARD(rint, KW_REAL, KW_X, KW_BUILTIN(rint, x))
KW_STANDARD(nearbyint, KW_REAL, KW_X, rint(x))
KW_STANDARD(lrint, KW_LONG, KW_X, long(rint(x)))
KW_STANDARD(lround, KW_LONG, KW_X, long(round(x)))
KW_STANDARD(llrint, KW_LONG_LONG, KW_X, lrint(x))
KW_STANDARD(llround, KW_LONG_LONG, KW_X, lround(x))
KW_STANDARD(sqrt, KW_REAL, KW_X, KW_BUILTIN(sqrt, x))
KW_STANDARD(copysign, KW_REAL, KW_XY, KW_BUILTIN(copysign, x, y))
KW_STANDARD(fmin, KW_REAL, KW_XY, KW_BUILTIN(fmin, x, y))
KW_STANDARD(fmax, KW_REAL, KW_XY, KW_BUILTIN(fmax, x, y))
KW_STANDARD(fdim, KW_REAL, KW_XY, x <= y ? 0 : x - y)
KW_STANDARD(fma, KW_REAL, KW_XYZ, KW_BUILTIN(fma, x, y, z))
KW_STANDARD(ldexp, KW_REAL, KW_XN, KW_BUILTIN(ldexp, x, n))
KW_STANDARD(frexp, KW_REAL, KW_X_INT, KW_BUILTIN(frexp, x, out))

KW_UNARY(cos, 3) KW_UNARY(asin, 4) KW_UNARY(acos, 4)
KW_UNARY(tanh, 4) KW_UNARY(asinh, 5) KW_UNARY(acosh, 5) KW_UNARY(atanh, 5) KW_UNARY(cbrt, 4)
KW_UNARY(log, 3) KW_UNARY(log2, 4) KW_UNARY(log10, 5) KW_UNARY(log1p, 5) KW_UNARY(logb, 4)
KW_BINARY(pow, 3) KW_BINARY(hypot, 5)
KW_EXTENSION(exp10, 5)

/* As doubles, these would lose a zero's sign. */
#define KW_ODD(name, length)                                                                                           \
  KW_LIBCLC(name, length, KW_REAL, KW_X, f, d)                                                                         \
  KW_STANDARD(name, KW_REAL, KW_X, sizeof(Real) == 8 && x == 0 ? x : __kw_##name(x))
KW_ODD(sin, 3) KW_ODD(tan, 3) KW_ODD(atan, 4) KW_ODD(expm1, 5) KW_ODD(erf, 3)

/* Given a NaN, these would read outside their tables. */
KW_LIBCLC(sinh, 4, KW_REAL, KW_X, f, d)
KW_LIBCLC(cosh, 4, KW_REAL, KW_X, f, d)
KW_LIBCLC(atan2, 5, KW_REAL, KW_XY, ff, dd)
KW_STANDARD(sinh, KW_REAL, KW_X, x != x ? x : __kw_sinh(x))
KW_STANDARD(cosh, KW_REAL, KW_X, x != x ? x : __kw_cosh(x))
KW_STANDARD(atan2, KW_REAL, KW_XY, x != x || y != y ? x + y : __kw_atan2(x, y))

KW_LIBCLC(ilogb, 5, KW_INT, KW_X, f, d)
KW_LIBCLC(modf, 4, KW_REAL, KW_X_REAL, fPf, dPd)
KW_LIBCLC(sincos, 6, KW_REAL, KW_X_REAL, fPf, dPd)
KW_STANDARD(ilogb, KW_INT, KW_X, __kw_ilogb(x))
KW_STANDARD(scalbn, KW_REAL, KW_XN, ldexp(x, n))
KW_STANDARD(scalbln, KW_REAL, KW_XL, ldexp(x, int(n < -4096 ? -4096 : n > 4096 ? 4096 : n)))
KW_STANDARD(modf, KW_REAL, KW_X_REAL, __kw_modf(x, out))
KW_MATH(sincos, KW_VOID, KW_X_PAIR,
        void((*sine = __kw_sincos(x, cosine), *sine = sizeof(Real) == 8 && x == 0 ? x : *sine)))
KW_MATH(rsqrt, KW_REAL, KW_X, 1 / sqrt(x))
KW_MATH(rcbrt, KW_REAL, KW_X, 1 / cbrt(x))

KW_LIBCLC(exp, 3, KW_REAL, KW_X, f, d)
KW_LIBCLC(exp2, 4, KW_REAL, KW_X, f, d)
KW_LIBCLC(erfc, 4, KW_REAL, KW_X, f, d)
KW_LIBCLC(lgamma, 6, KW_REAL, KW_X, f, d)
KW_LIBCLC(sinpi, 5, KW_REAL, KW_X, f, d)
KW_LIBCLC(cospi, 5, KW_REAL, KW_X, f, d)
KW_LIBCLC(nextafter, 9, KW_REAL, KW_XY, ff, dd)

#ifdef KW_DEVICE_PASS
#include "whole_range.h"
#endif

KW_STANDARD(exp, KW_REAL, KW_X, kernweld_detail::exp(x))
KW_STANDARD(exp2, KW_REAL, KW_X, kernweld_detail::exp2(x))
KW_STANDARD(erfc, KW_REAL, KW_X, Real(__kw_erfc(double(x))))
KW_STANDARD(lgamma, KW_REAL, KW_X,
            __builtin_isinf(x) ? fabs(x) : fabs(x) < Real(1e-18) ? -log(fabs(x)) : __kw_lgamma(x))
KW_STANDARD(tgamma, KW_REAL, KW_X, Real(kernweld_detail::gamma(x)))
KW_STANDARD(nextafter, KW_REAL, KW_XY, kernweld_detail::zero_signed_as(x == 0 ? y : x, __kw_nextafter(x, y)))
KW_STANDARD(fmod, KW_REAL, KW_XY, kernweld_detail::divide(x, y, false))
KW_STANDARD(remainder, KW_REAL, KW_XY, kernweld_detail::divide(x, y, true))
KW_STANDARD(remquo, KW_REAL, KW_XY_INT, kernweld_detail::divide(x, y, true, out))

KW_MATH(sinpi, KW_REAL, KW_X, kernweld_detail::zero_signed_as(x, Real(__kw_sinpi(double(x)))))
KW_MATH(cospi, KW_REAL, KW_X, kernweld_detail::zero_signed_as(Real(1), Real(__kw_cospi(double(x)))))
KW_MATH(sincospi, KW_VOID, KW_X_PAIR, void((*sine = sinpi(x), *cosine = cospi(x))))
KW_MATH(rhypot, KW_REAL, KW_XY, kernweld_detail::length_of(true, x, y))
KW_MATH(norm3d, KW_REAL, KW_XYZ, kernweld_detail::length_of(false, x, y, z))
KW_MATH(rnorm3d, KW_REAL, KW_XYZ, kernweld_detail::length_of(true, x, y, z))
KW_MATH(normcdf, KW_REAL, KW_X, Real(kernweld_detail::normal_distribution(x)))

KW_DEVICE float fdividef(float x, float y) { return x / y; }
KW_DEVICE float nanf(const char *) { return __builtin_nanf(""); }
KW_DEVICE double nan(const char *) { return __builtin_nan(""); }
KW_DEVICE int abs(int x) { return x < 0 ? -x : x; }
KW_DEVICE long labs(long x) { return x < 0 ? -x : x; }
KW_DEVICE long long llabs(long long x) { return labs(x); }
KW_DEVICE long abs(long x) { return labs(x); }
KW_DEVICE long long abs(long long x) { return labs(x); }

/* The fast, approximate forms. */
KW_DEVICE float __expf(float x) { return __nvvm_ex2_approx_f(x * 1.4426950408889634f); }
KW_DEVICE float __exp10f(float x) { return __nvvm_ex2_approx_f(x * 3.3219280948873622f); }
KW_DEVICE float __log2f(float x) { return __nvvm_lg2_approx_f(x); }
KW_DEVICE float __logf(float x) { return __log2f(x) * 0.6931471805599453f; }
KW_DEVICE float __log10f(float x) { return __log2f(x) * 0.3010299956639812f; }
KW_DEVICE float __powf(float x, float y) { return __nvvm_ex2_approx_f(y * __log2f(x)); }
KW_DEVICE float __sinf(float x) { return __nvvm_sin_approx_f(x); }
KW_DEVICE float __cosf(float x) { return __nvvm_cos_approx_f(x); }
KW_DEVICE float __fdividef(float x, float y) { return __nvvm_div_approx_f(x, y); }
KW_DEVICE float __tanf(float x) { return __fdividef(__sinf(x), __cosf(x)); }
KW_DEVICE void __sincosf(float x, float *sine, float *cosine) { *sine = __sinf(x), *cosine = __cosf(x); }
KW_DEVICE float __saturatef(float x) { return __nvvm_saturate_f(x); }

#include <math.h>

#ifdef KW_DEVICE_PASS
#include "special.h"
#endif

/* These are templates so that a program's own function of the same name is preferred. */
#define KW_YIELDING(name, P, body)                                                                                     \
  template <class Real = double> KW_DEVICE Real name P(double) { return KW_COMPUTED(body); }                           \
  template <class Real = float> KW_DEVICE Real name##f P(float) { return KW_COMPUTED(body); }
#define KW_OF_ONE(name, body)                                                                                          \
  KW_YIELDING(name, KW_X, body)                                                                                        \
  template <class A> KW_DEVICE typename std::enable_if<std::is_same<A, float>::value, A>::type name(A x) { return name##f(x); }
#define KW_XYZW(T) (T x, T y, T z, T w)
#define KW_SIDES(T) (int count, const T *sides)
#define KW_NX(T) (int n, T x)

KW_OF_ONE(erfinv, kernweld_special::erfinv(x))
KW_OF_ONE(erfcinv, kernweld_special::erfcinv(x))
KW_OF_ONE(erfcx, kernweld_special::erfcx(x))
KW_OF_ONE(normcdfinv, 0 - M_SQRT2 * kernweld_special::erfcinv(2. * x))
KW_OF_ONE(cyl_bessel_i0, bessel(kernweld_special::kModified, 0, x))
KW_OF_ONE(cyl_bessel_i1, bessel(kernweld_special::kModified, 1, x))
KW_YIELDING(norm4d, KW_XYZW, kernweld_detail::length_of(false, x, y, z, w))
KW_YIELDING(rnorm4d, KW_XYZW, kernweld_detail::length_of(true, x, y, z, w))
KW_YIELDING(norm, KW_SIDES, kernweld_detail::length(sides, count, false))
KW_YIELDING(rnorm, KW_SIDES, kernweld_detail::length(sides, count, true))

/* The host has these too, and would be preferred to a template. */
#define KW_BESSEL(name, P, body) KW_MATH_FOR(double, name, double, P(double), body) KW_MATH_FOR(float, name##f, float, P(float), body)
KW_BESSEL(j0, KW_X, bessel(kernweld_special::kFirst, 0, x))
KW_BESSEL(j1, KW_X, bessel(kernweld_special::kFirst, 1, x))
KW_BESSEL(y0, KW_X, bessel(kernweld_special::kSecond, 0, x))
KW_BESSEL(y1, KW_X, bessel(kernweld_special::kSecond, 1, x))
KW_BESSEL(jn, KW_NX, bessel_of_order(kernweld_special::kFirst, n, x))
KW_BESSEL(yn, KW_NX, bessel_of_order(kernweld_special::kSecond, n, x))

/* A NaN loses, as in fmin. Being the most general templates, these yield to std::min and to a program's own. */
#define KW_EXTREME(name, beats)                                                                                        \
  template <class A, class B, class = kernweld_detail::IfArithmetic<void, A, B>>                                       \
  KW_ANYWHERE constexpr auto name(A a, B b)->decltype(a + b) {                                                         \
    using Both = decltype(a + b);                                                                                      \
    return Both(b) beats Both(a) || a != a ? Both(b) : Both(a);                                                        \
  }
KW_EXTREME(min, <)
KW_EXTREME(max, >)
