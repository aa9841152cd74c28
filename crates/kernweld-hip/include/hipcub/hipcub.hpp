/* hipCUB is NVIDIA's CUB, from the CCCL that is installed, with the few names that CUB has since dropped. */
#pragma once
#pragma GCC system_header

#include <cub/cub.cuh>
#include <hip/hip_runtime.h>
#include <thrust/iterator/constant_iterator.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/discard_iterator.h>
#include <thrust/iterator/transform_iterator.h>

namespace hipcub {

using namespace CUB_NS_QUALIFIER;

#if CUB_VERSION >= 300000
using Sum = ::cuda::std::plus<>;
using Difference = ::cuda::std::minus<>;
using Division = ::cuda::std::divides<>;
using Min = ::cuda::minimum<>;
using Max = ::cuda::maximum<>;
using Equality = ::cuda::std::equal_to<>;
using Inequality = ::cuda::std::not_equal_to<>;

template <class Value, class Offset = ptrdiff_t> using ConstantInputIterator = thrust::constant_iterator<Value>;
template <class Value, class Offset = ptrdiff_t> using CountingInputIterator = thrust::counting_iterator<Value>;
template <class Offset = ptrdiff_t> using DiscardOutputIterator = thrust::discard_iterator<>;
template <class Value, class Function, class Input, class Offset = ptrdiff_t>
using TransformInputIterator = thrust::transform_iterator<Function, Input, Value, Value>;
#endif

} // namespace hipcub

#define HIPCUB_WARP_THREADS 32
#define HIPCUB_DEVICE_WARP_THREADS 32
#define HIPCUB_HOST_WARP_THREADS 32
#define HIPCUB_HOST_DEVICE __host__ __device__
#define HIPCUB_DEVICE __device__
#define HIPCUB_HOST __host__
#define HipcubDebug CubDebug
