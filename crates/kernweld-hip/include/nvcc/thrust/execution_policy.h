/* In HIP source, thrust::hip::par comes with the other policies. */
#pragma GCC system_header

#include_next <thrust/execution_policy.h>

#ifdef __HIP__
#include <thrust/system/hip/execution_policy.h>
#endif
