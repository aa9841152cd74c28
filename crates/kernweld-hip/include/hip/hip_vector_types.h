/* char1 to double4. In C++ they have element-wise arithmetic, as in HIP. After CUDA's header they are plain structs, as
 * there, since CUDA programs bring operators of their own. */
#pragma once

#include "hide_macros.h"

#include "hip_common.h"

#if defined(KW_CUDA_NAMES) && defined(__cplusplus)
#define KW_VECTOR_TYPE(name, T, N, parameters, ...)                                                                    \
  struct __align__(N == 3 ? sizeof(T) : sizeof(T) * N > 16 ? 16 : sizeof(T) * N) name {                                \
    T __VA_ARGS__;                                                                                                     \
  };                                                                                                                   \
  static KW_ANYWHERE constexpr name make_##name parameters { return {__VA_ARGS__}; }
#elif defined(__cplusplus)
template <class T, unsigned N> struct HIP_vector_type;

#define KW_VECTOR_MEMBERS(N, ...)                                                                                      \
  using value_type = T;                                                                                                \
  T __VA_ARGS__;                                                                                                       \
  HIP_vector_type() = default;                                                                                         \
  template <class U> KW_ANYWHERE explicit HIP_vector_type(const HIP_vector_type<U, N> &other) {                        \
    for (unsigned i = 0; i < N; i++) (*this)[i] = T(other[i]);                                                         \
  }                                                                                                                    \
  KW_ANYWHERE T &operator[](unsigned i) { return reinterpret_cast<T *>(this)[i]; }                                     \
  KW_ANYWHERE const T &operator[](unsigned i) const { return reinterpret_cast<const T *>(this)[i]; }

/* The constructors are templates because {1.0, n} must convert to a float2 without being a narrowing error. */
template <class T> struct HIP_vector_type<T, 1> {
  KW_VECTOR_MEMBERS(1, x)
  KW_ANYWHERE constexpr HIP_vector_type(T all) : x(all) {}
};

template <class T> struct alignas(2 * sizeof(T)) HIP_vector_type<T, 2> {
  KW_VECTOR_MEMBERS(2, x, y)
  KW_ANYWHERE constexpr explicit HIP_vector_type(T all) : x(all), y(all) {}
  template <class A, class B> KW_ANYWHERE constexpr HIP_vector_type(A a, B b) : x(T(a)), y(T(b)) {}
};

template <class T> struct HIP_vector_type<T, 3> {
  KW_VECTOR_MEMBERS(3, x, y, z)
  KW_ANYWHERE constexpr explicit HIP_vector_type(T all) : x(all), y(all), z(all) {}
  template <class A, class B, class C>
  KW_ANYWHERE constexpr HIP_vector_type(A a, B b, C c) : x(T(a)), y(T(b)), z(T(c)) {}
};

template <class T> struct alignas(4 * sizeof(T)) HIP_vector_type<T, 4> {
  KW_VECTOR_MEMBERS(4, x, y, z, w)
  KW_ANYWHERE constexpr explicit HIP_vector_type(T all) : x(all), y(all), z(all), w(all) {}
  template <class A, class B, class C, class D>
  KW_ANYWHERE constexpr HIP_vector_type(A a, B b, C c, D d) : x(T(a)), y(T(b)), z(T(c)), w(T(d)) {}
};

/* These are templates too, so that a program's own operators for one vector type are preferred. */
#define KW_VECTOR HIP_vector_type<T, N>
#define KW_FOR_VECTORS template <class T, unsigned N> KW_ANYWHERE
#define KW_VECTOR_OPERATOR(op)                                                                                         \
  KW_FOR_VECTORS KW_VECTOR &operator op##=(KW_VECTOR & a, const KW_VECTOR & b) {                                       \
    for (unsigned i = 0; i < N; i++) a[i] op##= b[i];                                                                 \
    return a;                                                                                                          \
  }                                                                                                                    \
  KW_FOR_VECTORS KW_VECTOR &operator op##=(KW_VECTOR & a, typename KW_VECTOR::value_type b) {                          \
    return a op##= KW_VECTOR(b);                                                                                      \
  }                                                                                                                    \
  KW_FOR_VECTORS KW_VECTOR operator op(KW_VECTOR a, const KW_VECTOR &b) { return a op##= b, a; }                      \
  KW_FOR_VECTORS KW_VECTOR operator op(KW_VECTOR a, typename KW_VECTOR::value_type b) { return a op KW_VECTOR(b); }    \
  KW_FOR_VECTORS KW_VECTOR operator op(typename KW_VECTOR::value_type a, KW_VECTOR b) { return KW_VECTOR(a) op b; }

KW_VECTOR_OPERATOR(+) KW_VECTOR_OPERATOR(-) KW_VECTOR_OPERATOR(*) KW_VECTOR_OPERATOR(/) KW_VECTOR_OPERATOR(%)
KW_VECTOR_OPERATOR(&) KW_VECTOR_OPERATOR(|) KW_VECTOR_OPERATOR(^) KW_VECTOR_OPERATOR(<<) KW_VECTOR_OPERATOR(>>)

KW_FOR_VECTORS KW_VECTOR operator-(KW_VECTOR a) {
  for (unsigned i = 0; i < N; i++) a[i] = -a[i];
  return a;
}
KW_FOR_VECTORS KW_VECTOR operator~(KW_VECTOR a) { return a ^ T(-1); }
KW_FOR_VECTORS KW_VECTOR &operator++(KW_VECTOR &a) { return a += T(1); }
KW_FOR_VECTORS KW_VECTOR &operator--(KW_VECTOR &a) { return a -= T(1); }
KW_FOR_VECTORS KW_VECTOR operator++(KW_VECTOR &a, int) {
  KW_VECTOR before = a;
  return ++a, before;
}
KW_FOR_VECTORS KW_VECTOR operator--(KW_VECTOR &a, int) {
  KW_VECTOR before = a;
  return --a, before;
}
KW_FOR_VECTORS bool operator==(const KW_VECTOR &a, const KW_VECTOR &b) {
  bool same = true;
  for (unsigned i = 0; i < N; i++) same &= a[i] == b[i];
  return same;
}
KW_FOR_VECTORS bool operator!=(const KW_VECTOR &a, const KW_VECTOR &b) { return !(a == b); }

#define KW_VECTOR_TYPE(name, T, N, parameters, ...)                                                                    \
  using name = HIP_vector_type<T, N>;                                                                                  \
  static KW_ANYWHERE constexpr name make_##name parameters { return name(__VA_ARGS__); }
#else
#define KW_VECTOR_TYPE(name, T, N, parameters, ...)                                                                    \
  typedef struct __align__(sizeof(T) * (N == 3 ? 1 : N)) {                                                             \
    T __VA_ARGS__;                                                                                                     \
  } name;                                                                                                              \
  static __inline__ name make_##name parameters {                                                                      \
    name made = {__VA_ARGS__};                                                                                         \
    return made;                                                                                                       \
  }
#endif

#define KW_VECTOR_TYPES(stem, T)                                                                                       \
  KW_VECTOR_TYPE(stem##1, T, 1, (T x), x)                                                                              \
  KW_VECTOR_TYPE(stem##2, T, 2, (T x, T y), x, y)                                                                      \
  KW_VECTOR_TYPE(stem##3, T, 3, (T x, T y, T z), x, y, z)                                                              \
  KW_VECTOR_TYPE(stem##4, T, 4, (T x, T y, T z, T w), x, y, z, w)

#ifdef KW_CUDA_NAMES
KW_VECTOR_TYPES(char, signed char)
#else
KW_VECTOR_TYPES(char, char)
#endif
KW_VECTOR_TYPES(uchar, unsigned char)
KW_VECTOR_TYPES(short, short)
KW_VECTOR_TYPES(ushort, unsigned short)
KW_VECTOR_TYPES(int, int)
KW_VECTOR_TYPES(uint, unsigned)
KW_VECTOR_TYPES(long, long)
KW_VECTOR_TYPES(ulong, unsigned long)
KW_VECTOR_TYPES(longlong, long long)
KW_VECTOR_TYPES(ulonglong, unsigned long long)
KW_VECTOR_TYPES(float, float)
KW_VECTOR_TYPES(double, double)

KW_RESTORE_MACROS
