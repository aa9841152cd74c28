/* The platform's macros, and the qualifiers, which mean nothing to a compiler that is not building HIP source. */
#pragma once

#include "hip_version.h"

#if !defined(__HIP_PLATFORM_AMD__) && !defined(KW_CUDA_NAMES) && !defined(KW_CUDA_SOURCE)
#define __HIP_PLATFORM_AMD__ 1
#endif

#if defined(__HIP__) || defined(KW_CUDA_SOURCE)
#define KW_HAS_KERNELS 1
#define KW_ATTRIBUTE(...) __attribute__((__VA_ARGS__))
#else
#define KW_ATTRIBUTE(...)
#endif

#define __host__ KW_ATTRIBUTE(host)
#define __device__ KW_ATTRIBUTE(device)
#define __global__ KW_ATTRIBUTE(global)
#define __shared__ KW_ATTRIBUTE(shared)
#define __constant__ KW_ATTRIBUTE(constant)
#ifdef KW_DEVICE_PASS
/* The runtime gives it managed memory in place of the module's. */
#define __managed__ __device__
#else
#define __managed__ KW_ATTRIBUTE(managed)
#endif
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
/* HIP's second bound counts warps on an AMD execution unit, which has no meaning here. A function drops it, since
 * the first may hold commas. */
#define __launch_bounds__(...) KW_ATTRIBUTE(launch_bounds(__kw_first_bound(__VA_ARGS__)))
#ifdef KW_HAS_KERNELS
constexpr long __kw_first_bound(long threads, long = 0, long = 0) { return threads; }
#endif

/* With no debug information of its own, an inlined function takes the source line of its caller. */
#define KW_DEVICE static __device__ __forceinline__ KW_ATTRIBUTE(nodebug)
#define KW_ANYWHERE __host__ __device__ __forceinline__ KW_ATTRIBUTE(nodebug)

/* For what HIP has and CUDA may lack, which CUDA programs write for themselves. A template yields to theirs. */
#ifdef KW_CUDA_SOURCE
#define KW_OF_HIP template <class = void> KW_DEVICE
#else
#define KW_OF_HIP KW_DEVICE
#endif

#define HIP_KERNEL_NAME(...) __VA_ARGS__
#define HIP_DYNAMIC_SHARED(type, name) extern __shared__ type name[];

#ifdef KW_DEVICE_PASS
#define KW_IN_DEVICE_PASS 1
#else
#define KW_IN_DEVICE_PASS 0
#endif
#define __HIP_ARCH_HAS_GLOBAL_INT32_ATOMICS__ KW_IN_DEVICE_PASS
#define __HIP_ARCH_HAS_GLOBAL_FLOAT_ATOMIC_EXCH__ KW_IN_DEVICE_PASS
#define __HIP_ARCH_HAS_SHARED_INT32_ATOMICS__ KW_IN_DEVICE_PASS
#define __HIP_ARCH_HAS_SHARED_FLOAT_ATOMIC_EXCH__ KW_IN_DEVICE_PASS
#define __HIP_ARCH_HAS_FLOAT_ATOMIC_ADD__ KW_IN_DEVICE_PASS
#define __HIP_ARCH_HAS_GLOBAL_INT64_ATOMICS__ KW_IN_DEVICE_PASS
#define __HIP_ARCH_HAS_SHARED_INT64_ATOMICS__ KW_IN_DEVICE_PASS
#define __HIP_ARCH_HAS_DOUBLES__ KW_IN_DEVICE_PASS
#define __HIP_ARCH_HAS_WARP_VOTE__ KW_IN_DEVICE_PASS
#define __HIP_ARCH_HAS_WARP_BALLOT__ KW_IN_DEVICE_PASS
#define __HIP_ARCH_HAS_WARP_SHUFFLE__ KW_IN_DEVICE_PASS
#define __HIP_ARCH_HAS_THREAD_FENCE_SYSTEM__ KW_IN_DEVICE_PASS
#define __HIP_ARCH_HAS_SYNC_THREAD_EXT__ KW_IN_DEVICE_PASS
#define __HIP_ARCH_HAS_3DGRID__ KW_IN_DEVICE_PASS
