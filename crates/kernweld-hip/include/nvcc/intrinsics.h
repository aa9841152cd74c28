/* The device functions that CUDA has and HIP lacks. Being templates, they yield to a program's own. A part of
 * cuda_runtime.h. */
#pragma once

#define KW_EXTRA template <class = void> KW_DEVICE

KW_EXTRA void cudaGraphSetConditional(cudaGraphConditionalHandle handle, unsigned value) { *(unsigned *)handle = value; }

/* A launch starts only when the one before it has finished. */
KW_EXTRA void cudaGridDependencySynchronize() {}
KW_EXTRA void cudaTriggerProgrammaticLaunchCompletion() {}

KW_EXTRA void __brkpt() { asm volatile("brkpt;"); }
KW_EXTRA int __uni_sync(unsigned mask, int predicate) { return __nvvm_vote_uni_sync(mask, predicate); }
KW_EXTRA void __barrier_sync(unsigned barrier) { __nvvm_barrier_sync(barrier); }
KW_EXTRA void __barrier_sync_count(unsigned barrier, unsigned threads) { __nvvm_barrier_sync_cnt(barrier, threads); }

KW_EXTRA unsigned __isGlobal(const void *address) { return __nvvm_isspacep_global(address); }
KW_EXTRA unsigned __isShared(const void *address) { return __nvvm_isspacep_shared(address); }
KW_EXTRA unsigned __isConstant(const void *address) { return __nvvm_isspacep_const(address); }
KW_EXTRA unsigned __isLocal(const void *address) { return __nvvm_isspacep_local(address); }

#define KW_SPACE(name, number)                                                                                         \
  KW_EXTRA size_t __cvta_generic_to_##name(const void *address) {                                                      \
    return (size_t)(const __attribute__((address_space(number))) void *)address;                                       \
  }                                                                                                                    \
  KW_EXTRA void *__cvta_##name##_to_generic(size_t address) {                                                          \
    return (void *)(__attribute__((address_space(number))) void *)address;                                             \
  }
KW_SPACE(global, 1) KW_SPACE(shared, 3) KW_SPACE(constant, 4) KW_SPACE(local, 5)

#ifdef KW_CUDA_SOURCE
/* Hints for caches change nothing, but those that pass the first cache by are how a program sees another block's stores. */
namespace kernweld_detail {

template <class T> KW_DEVICE T load_anew(const T *address) {
  constexpr size_t kSize = alignof(T);
  using Short = typename std::conditional<kSize == 1, char, short>::type;
  using Word = typename std::conditional<kSize >= 8, long, typename std::conditional<kSize == 4, int, Short>::type>::type;
  Word words[sizeof(T) / sizeof(Word)];
  for (size_t i = 0; i < sizeof(T) / sizeof(Word); i++) words[i] = ((const volatile Word *)address)[i];
  return __builtin_bit_cast(T, words);
}

template <class T> struct Same {
  using Type = T;
};

} // namespace kernweld_detail

#define KW_LOAD(name, value) template <class T> KW_DEVICE T name(const T *address) { return value; }
#define KW_STORE(name)                                                                                                 \
  template <class T> KW_DEVICE void name(T *address, typename kernweld_detail::Same<T>::Type value) { *address = value; }
KW_LOAD(__ldca, *address) KW_LOAD(__ldcs, *address) KW_LOAD(__ldlu, *address)
KW_LOAD(__ldcg, kernweld_detail::load_anew(address)) KW_LOAD(__ldcv, kernweld_detail::load_anew(address))
KW_STORE(__stwb) KW_STORE(__stcg) KW_STORE(__stcs) KW_STORE(__stwt)

/* Each element is added atomically, and not the whole. */
KW_EXTRA float2 atomicAdd(float2 *address, float2 value) {
  return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y)};
}
KW_EXTRA float4 atomicAdd(float4 *address, float4 value) {
  return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y), atomicAdd(&address->z, value.z),
          atomicAdd(&address->w, value.w)};
}

/* What is atomic across the device is so within a block. */
#define KW_IN_BLOCK(name)                                                                                              \
  template <class T, class... Values> KW_DEVICE T name##_block(T *address, Values... values) { return name(address, T(values)...); }
KW_IN_BLOCK(atomicAdd) KW_IN_BLOCK(atomicSub) KW_IN_BLOCK(atomicExch) KW_IN_BLOCK(atomicMin) KW_IN_BLOCK(atomicMax)
KW_IN_BLOCK(atomicInc) KW_IN_BLOCK(atomicDec) KW_IN_BLOCK(atomicCAS)
KW_IN_BLOCK(atomicAnd) KW_IN_BLOCK(atomicOr) KW_IN_BLOCK(atomicXor)

KW_EXTRA unsigned atomicInc_system(unsigned *address, unsigned value) {
  KW_SYSTEM_ATOMIC(unsigned, "r", "inc.u32", "%2", "r"(value))
}
KW_EXTRA unsigned atomicDec_system(unsigned *address, unsigned value) {
  KW_SYSTEM_ATOMIC(unsigned, "r", "dec.u32", "%2", "r"(value))
}

/* nvcc's builtins are clang's scoped ones under other names. */
#define __NV_ATOMIC_RELAXED __ATOMIC_RELAXED
#define __NV_ATOMIC_CONSUME __ATOMIC_CONSUME
#define __NV_ATOMIC_ACQUIRE __ATOMIC_ACQUIRE
#define __NV_ATOMIC_RELEASE __ATOMIC_RELEASE
#define __NV_ATOMIC_ACQ_REL __ATOMIC_ACQ_REL
#define __NV_ATOMIC_SEQ_CST __ATOMIC_SEQ_CST
#define __NV_THREAD_SCOPE_THREAD __MEMORY_SCOPE_SINGLE
#define __NV_THREAD_SCOPE_BLOCK __MEMORY_SCOPE_WRKGRP
#define __NV_THREAD_SCOPE_CLUSTER __MEMORY_SCOPE_DEVICE
#define __NV_THREAD_SCOPE_DEVICE __MEMORY_SCOPE_DEVICE
#define __NV_THREAD_SCOPE_SYSTEM __MEMORY_SCOPE_SYSTEM

template <class T> KW_DEVICE T __nv_atomic_load_n(const T *address, int order, int scope = __NV_THREAD_SCOPE_SYSTEM) {
  return __scoped_atomic_load_n(address, order, scope);
}
#define KW_NV_ATOMIC(Result, name)                                                                                     \
  template <class T>                                                                                                   \
  KW_DEVICE Result __nv_atomic_##name(T *address, typename kernweld_detail::Same<T>::Type value, int order,            \
                                      int scope = __NV_THREAD_SCOPE_SYSTEM) {                                          \
    return __scoped_atomic_##name(address, value, order, scope);                                                       \
  }
KW_NV_ATOMIC(void, store_n) KW_NV_ATOMIC(T, exchange_n) KW_NV_ATOMIC(T, fetch_add) KW_NV_ATOMIC(T, fetch_sub)
KW_NV_ATOMIC(T, fetch_and) KW_NV_ATOMIC(T, fetch_or) KW_NV_ATOMIC(T, fetch_xor)
KW_NV_ATOMIC(T, fetch_min) KW_NV_ATOMIC(T, fetch_max)

#define KW_IEEE_FMA(mode) KW_EXTRA float __fmaf_ieee_##mode(float x, float y, float z) { return __fmaf_##mode(x, y, z); }
KW_IEEE_FMA(rn) KW_IEEE_FMA(rz) KW_IEEE_FMA(ru) KW_IEEE_FMA(rd)
KW_EXTRA double fdivide(double x, double y) { return x / y; }
KW_EXTRA float __tanhf(float x) { return tanhf(x); }

#define KW_TYPED_EXTREMES(prefix, T)                                                                                   \
  template <class = void> KW_ANYWHERE T prefix##min(T a, T b) { return b < a ? b : a; }                                \
  template <class = void> KW_ANYWHERE T prefix##max(T a, T b) { return b > a ? b : a; }
KW_TYPED_EXTREMES(u, unsigned) KW_TYPED_EXTREMES(ll, long long) KW_TYPED_EXTREMES(ull, unsigned long long)

/* CUDA gives the host these too. */
#define KW_FOR_HOST(name, value)                                                                                       \
  template <class = void> inline double name(double x) { return value; }                                               \
  template <class = void> inline float name##f(float x) { return name(double(x)); }
KW_FOR_HOST(rsqrt, 1 / sqrt(x))
KW_FOR_HOST(rcbrt, 1 / cbrt(x))
KW_FOR_HOST(normcdf, erfcl(-x * M_SQRT1_2l) / 2)
KW_FOR_HOST(cospi, sinl((0.5L - fabs(remainder(x, 2))) * M_PIl))
KW_FOR_HOST(sinpi, (x = remainder(x, 2), sinl((fabs(x) > 0.5 ? copysign(1, x) - x : x) * M_PIl)))
#endif
