/* All of CUDA's runtime: the host API, vector types and, under `kernweld cc`, the kernel language. */
#pragma once
#pragma GCC system_header

#include "cuda_runtime_api.h"

#include <hip/hide_macros.h>

#include <hip/hip_runtime.h>

#ifdef KW_CUDA_SOURCE
#define __NVCC__ 1
#define __CUDACC_VER_MAJOR__ (CUDART_VERSION / 1000)
#define __CUDACC_VER_MINOR__ (CUDART_VERSION % 1000 / 10)
#define __CUDACC_RELAXED_CONSTEXPR__ 1
#define __CUDACC_EXTENDED_LAMBDA__ 1
#define __grid_constant__
#define __maxnreg__(registers)
#define __builtin_align__(bytes) __align__(bytes)
#endif

#ifdef __cplusplus
#define KW_ALIGNED_VECTOR(name, T, bytes)                                                                              \
  struct __align__(bytes) name {                                                                                       \
    T x, y, z, w;                                                                                                      \
  };                                                                                                                   \
  static KW_ANYWHERE name make_##name(T x, T y, T z, T w) { return {x, y, z, w}; }
#define KW_ALIGNED_VECTORS(stem, T) KW_ALIGNED_VECTOR(stem##4_16a, T, 16) KW_ALIGNED_VECTOR(stem##4_32a, T, 32)
KW_ALIGNED_VECTORS(long, long) KW_ALIGNED_VECTORS(ulong, unsigned long) KW_ALIGNED_VECTORS(double, double)
KW_ALIGNED_VECTORS(longlong, long long) KW_ALIGNED_VECTORS(ulonglong, unsigned long long)
#endif

#ifdef KW_HAS_KERNELS
#include "intrinsics.h"
#include "packed.h"
#endif

KW_RESTORE_MACROS
