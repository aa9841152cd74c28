/* The host side of CUDA's runtime, as names for HIP's. Compiles as C and as C++. */
#pragma once
#pragma GCC system_header

#define KW_CUDA_NAMES 1
#define CUDART_VERSION 13000
#define CUDARTAPI
#define CUDART_CB

#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM) && !defined(HIP_API_PER_THREAD_DEFAULT_STREAM)
#error give the flag --default-stream per-thread in place of this macro, which cannot reach <<<>>>
#endif

#include <hip/hide_macros.h>

#include <hip/hip_runtime_api.h>
#include <hip/hip_vector_types.h>

#ifdef __cplusplus
extern "C" {
#endif
#include <hip/api/for_cuda.h>
#ifdef __cplusplus
}

template <> struct __kw_is_extent<uint3> {
  using type = void;
};
#endif

#include "names.h"

#include "forms.h"

KW_RESTORE_MACROS
