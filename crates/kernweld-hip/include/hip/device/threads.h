/* Where a thread is in its grid, and how threads wait for each other. __syncthreads is built into clang. */
#pragma once

#define KW_COORDINATE(axis, special)                                                                                   \
  __declspec(property(get = read_##axis)) unsigned axis;                                                               \
  KW_DEVICE unsigned read_##axis() { return __nvvm_read_ptx_sreg_##special##_##axis(); }
#define KW_COORDINATES(name, special)                                                                                  \
  struct __kw_##name {                                                                                                 \
    KW_COORDINATE(x, special) KW_COORDINATE(y, special) KW_COORDINATE(z, special)                                      \
    __device__ __forceinline__ operator dim3() const { return dim3(x, y, z); }                                         \
    __device__ __forceinline__ operator uint3() const { return make_uint3(x, y, z); }                                       \
  };                                                                                                                   \
  static constexpr __device__ __kw_##name name{};

KW_COORDINATES(threadIdx, tid)
KW_COORDINATES(blockIdx, ctaid)
KW_COORDINATES(blockDim, ntid)
KW_COORDINATES(gridDim, nctaid)

static constexpr int warpSize = 32;

#define hipThreadIdx_x (threadIdx.x)
#define hipThreadIdx_y (threadIdx.y)
#define hipThreadIdx_z (threadIdx.z)
#define hipBlockIdx_x (blockIdx.x)
#define hipBlockIdx_y (blockIdx.y)
#define hipBlockIdx_z (blockIdx.z)
#define hipBlockDim_x (blockDim.x)
#define hipBlockDim_y (blockDim.y)
#define hipBlockDim_z (blockDim.z)
#define hipGridDim_x (gridDim.x)
#define hipGridDim_y (gridDim.y)
#define hipGridDim_z (gridDim.z)

KW_DEVICE int __syncthreads_count(int predicate) { return __nvvm_bar0_popc(predicate); }
KW_DEVICE int __syncthreads_and(int predicate) { return __nvvm_bar0_and(predicate); }
KW_DEVICE int __syncthreads_or(int predicate) { return __nvvm_bar0_or(predicate); }

KW_DEVICE void __threadfence_block() { __nvvm_membar_cta(); }
KW_DEVICE void __threadfence() { __nvvm_membar_gl(); }
KW_DEVICE void __threadfence_system() { __nvvm_membar_sys(); }

/* Only a hint. Loads through const __restrict__ pointers use the read-only cache wherever that is safe. */
template <class T> KW_DEVICE T __ldg(const T *address) { return *address; }
