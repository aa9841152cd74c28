/* Cooperative groups. */
#pragma once
#pragma GCC system_header

#include "cuda_runtime.h"

#include <hip/hip_cooperative_groups.h>
