/* What CCCL needs before its first line: to be read as CUDA, in HIP source too. */
#pragma once
#pragma GCC system_header

#include "cuda.h"

/* Without these, Thrust 1 takes the qualifiers away for NVIDIA's headers to define again. */
#define __DRIVER_TYPES_H__
#define __HOST_DEFINES_H__
static const int cudaErrorApiFailureBase = 10000;

/* It must know that the compiler is really clang. */
#undef __NVCC__
#undef __CUDACC_EXTENDED_LAMBDA__

/* It would want the scales of microscaling formats too. */
#define CCCL_DISABLE_NVFP8_SUPPORT

/* Programs that use hipCUB often declare this alias, so CUB's own namespace must have another name. */
#ifdef KW_HIPCUB
#define CUB_WRAPPED_NAMESPACE kernweld_cccl
namespace kernweld_cccl {
namespace cub {}
} // namespace kernweld_cccl
namespace hipcub {
using namespace kernweld_cccl::cub;
}
namespace cub = hipcub;
#endif

#ifdef KW_HAS_KERNELS
#ifndef __CUDA__
#define __CUDA__ 1
#endif
#ifndef __CUDACC__
#define __CUDACC__ 1
#endif
#if defined(KW_DEVICE_PASS) && !defined(__CUDA_ARCH__)
#define __CUDA_ARCH__ KW_ARCHITECTURE
#endif
/* With this, CUB compiles its kernels for one architecture and not for each that it knows. */
#define __CUDA_ARCH_LIST__ KW_ARCHITECTURE

/* cub.cuh has an iterator over textures, which must compile for as long as nothing uses it. */
#define KW_NO_TEXTURES __attribute__((error("kernweld has no textures")))
typedef unsigned long long cudaTextureObject_t;
enum { cudaResourceTypeLinear, cudaReadModeElementType };
struct cudaResourceDesc {
  int resType;
  struct {
    struct {
      void *devPtr;
      cudaChannelFormatDesc desc;
      size_t sizeInBytes;
    } linear;
  } res;
};
struct cudaTextureDesc {
  int readMode;
};
KW_NO_TEXTURES cudaError_t cudaCreateTextureObject(cudaTextureObject_t *, const cudaResourceDesc *, const cudaTextureDesc *, const void *);
KW_NO_TEXTURES cudaError_t cudaDestroyTextureObject(cudaTextureObject_t);
template <class Texel> KW_NO_TEXTURES __device__ Texel tex1Dfetch(cudaTextureObject_t, int);

/* Nor does a kernel launch others. */
__attribute__((error("kernweld has no launches from kernels"))) __device__ void *cudaGetParameterBuffer(size_t, size_t);
__attribute__((error("kernweld has no launches from kernels"))) __device__ cudaError_t
cudaLaunchDevice(void *, void *, dim3, dim3, unsigned, cudaStream_t);
#endif
