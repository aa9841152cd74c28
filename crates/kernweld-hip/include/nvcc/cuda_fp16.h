/* Half precision. */
#pragma once
#pragma GCC system_header

#include "cuda_runtime.h"

#include <hip/hip_fp16.h>

#define __nv_half __half
#define __nv_half2 __half2
#define nv_half __half
#define nv_half2 __half2
