/* Programs include this for the runtime that nvcc brings with it. The driver's own calls are not here. */
#pragma once
#pragma GCC system_header

#include "cuda_runtime.h"

#define CUDA_VERSION CUDART_VERSION
