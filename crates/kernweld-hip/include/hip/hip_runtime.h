/* All of HIP: the host API, vector types and, under `kernweld cc`, the kernel language. */
#pragma once

#include "hide_macros.h"

#include "hip_common.h"
#include "hip_runtime_api.h"
#include "hip_vector_types.h"

#ifdef KW_HAS_KERNELS
#include "device/prelude.h"

#include "device/atomics.h"
#include "device/bits.h"
#include "device/rounding.h"
#include "device/threads.h"
#include "device/warp.h"

#define hipLaunchKernelGGL(kernel, ...) KW_LAUNCH((kernel), __VA_ARGS__)
#define KW_LAUNCH(kernel, grid, block, sharedBytes, stream, ...)                                                       \
  do {                                                                                                                 \
    kernel<<<(grid), (block), (sharedBytes), (stream)>>>(__VA_ARGS__);                                                 \
  } while (0)

#ifdef KW_DEVICE_PASS
/* Clang reads the device pass as CUDA, where it checks each <<<>>> against one of these. Neither is ever called. */
extern "C" int cudaConfigureCall(dim3, dim3, size_t = 0, hipStream_t = 0);
extern "C" int __cudaPushCallConfiguration(dim3, dim3, size_t = 0, hipStream_t = 0);
#endif
#endif

KW_RESTORE_MACROS
