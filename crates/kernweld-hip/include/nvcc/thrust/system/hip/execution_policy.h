/* rocThrust's name for Thrust's CUDA system. */
#pragma once
#pragma GCC system_header

#include <thrust/system/cuda/execution_policy.h>

THRUST_NAMESPACE_BEGIN
namespace hip = cuda;
THRUST_NAMESPACE_END
