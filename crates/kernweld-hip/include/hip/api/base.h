/* Handles and macros that every other part uses. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "../hip_version.h"

/* Programs take this to mean HIP's own types and error codes, rather than aliases of CUDA's. */
#if !defined(__HIP_PLATFORM_AMD__) && !defined(KW_CUDA_NAMES)
#define __HIP_PLATFORM_AMD__ 1
#endif
#ifndef __KERNWELD__
#define __KERNWELD__ 1
#endif

#ifdef __cplusplus
#define KW_DEFAULT(value) = value
#else
#define KW_DEFAULT(value)
#endif

#if defined(__clang__) && (defined(__HIP__) || defined(__CUDA__))
#define KW_HOST_DEVICE __attribute__((host)) __attribute__((device))
#else
#define KW_HOST_DEVICE
#endif

#ifndef HIP_SYMBOL
#define HIP_SYMBOL(name) name
#endif

typedef int hipDevice_t;
typedef void *hipDeviceptr_t;
typedef struct ihipCtx_t *hipCtx_t;
typedef struct ihipStream_t *hipStream_t;
typedef struct ihipEvent_t *hipEvent_t;
typedef struct ihipModule_t *hipModule_t;
typedef struct ihipModuleSymbol_t *hipFunction_t;
typedef struct ihipMemPoolHandle_t *hipMemPool_t;
typedef struct hipArray *hipArray_t;
typedef const struct hipArray *hipArray_const_t;
typedef struct ihipGraph *hipGraph_t;
typedef struct hipGraphNode *hipGraphNode_t;
typedef struct hipGraphExec *hipGraphExec_t;
typedef struct hipUserObject *hipUserObject_t;

typedef void (*hipHostFn_t)(void *userData);

#ifdef __cplusplus
/* It has a `type` for CUDA's uint3, which is defined later if at all, and converts to and from dim3. */
template <class> struct __kw_is_extent {};
#endif

typedef struct dim3 {
  uint32_t x, y, z;
#ifdef __cplusplus
  KW_HOST_DEVICE constexpr dim3(uint32_t across = 1, uint32_t down = 1, uint32_t deep = 1)
      : x(across), y(down), z(deep) {}
  template <class V, class = typename __kw_is_extent<V>::type>
  KW_HOST_DEVICE constexpr dim3(V extent) : x(extent.x), y(extent.y), z(extent.z) {}
  template <class V, class = typename __kw_is_extent<V>::type> KW_HOST_DEVICE constexpr operator V() const {
    return V{x, y, z};
  }
#endif
} dim3;
