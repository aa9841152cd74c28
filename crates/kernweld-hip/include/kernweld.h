/* What kernweld offers beyond HIP. Compiles as C and as C++, with any compiler. */
#pragma once

#if (defined(CUDART_VERSION) || defined(CUDA_VERSION)) && !defined(KW_CUDA_NAMES)
/* NVIDIA's headers came first, and their types clash with HIP's. */
#ifdef CUDART_VERSION
#include "kernweld/cuda.h"
#endif
#else
#include "hip/hip_runtime_api.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "kernweld/control.h"
#include "kernweld/pipeline.h"

#ifdef __cplusplus
}
#endif
#endif
