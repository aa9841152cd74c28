/* C++ forms that take typed pointers, kernels and variables without a cast. */
#pragma once

#include <type_traits>

template <class T> inline hipError_t hipMalloc(T **pointer, size_t bytes) { return hipMalloc((void **)pointer, bytes); }

template <class T> inline hipError_t hipMallocManaged(T **pointer, size_t bytes, unsigned flags = hipMemAttachGlobal) {
  return hipMallocManaged((void **)pointer, bytes, flags);
}

template <class T> inline hipError_t hipMallocPitch(T **pointer, size_t *pitch, size_t rowBytes, size_t rows) {
  return hipMallocPitch((void **)pointer, pitch, rowBytes, rows);
}

template <class T> inline hipError_t hipHostMalloc(T **pointer, size_t bytes, unsigned flags = hipHostMallocDefault) {
  return hipHostMalloc((void **)pointer, bytes, flags);
}

template <class T> inline hipError_t hipHostAlloc(T **pointer, size_t bytes, unsigned flags = hipHostAllocDefault) {
  return hipHostAlloc((void **)pointer, bytes, flags);
}

template <class T> inline hipError_t hipMallocAsync(T **pointer, size_t bytes, hipStream_t stream) {
  return hipMallocAsync((void **)pointer, bytes, stream);
}

template <class T> inline hipError_t hipMallocAsync(T **pointer, size_t bytes, hipMemPool_t pool, hipStream_t stream) {
  return hipMallocFromPoolAsync((void **)pointer, bytes, pool, stream);
}

template <class T>
inline hipError_t hipMallocFromPoolAsync(T **pointer, size_t bytes, hipMemPool_t pool, hipStream_t stream) {
  return hipMallocFromPoolAsync((void **)pointer, bytes, pool, stream);
}

template <class T> inline hipError_t hipGetSymbolAddress(void **address, const T &symbol) {
  return hipGetSymbolAddress(address, (const void *)&symbol);
}

template <class T> inline hipError_t hipGetSymbolSize(size_t *bytes, const T &symbol) {
  return hipGetSymbolSize(bytes, (const void *)&symbol);
}

template <class T>
inline hipError_t hipMemcpyToSymbol(const T &symbol, const void *from, size_t bytes, size_t offset = 0,
                                    hipMemcpyKind kind = hipMemcpyHostToDevice) {
  return hipMemcpyToSymbol((const void *)&symbol, from, bytes, offset, kind);
}

template <class T>
inline hipError_t hipMemcpyToSymbolAsync(const T &symbol, const void *from, size_t bytes, size_t offset = 0,
                                         hipMemcpyKind kind = hipMemcpyHostToDevice, hipStream_t stream = 0) {
  return hipMemcpyToSymbolAsync((const void *)&symbol, from, bytes, offset, kind, stream);
}

template <class T>
inline hipError_t hipMemcpyFromSymbol(void *to, const T &symbol, size_t bytes, size_t offset = 0,
                                      hipMemcpyKind kind = hipMemcpyDeviceToHost) {
  return hipMemcpyFromSymbol(to, (const void *)&symbol, bytes, offset, kind);
}

template <class T>
inline hipError_t hipMemcpyFromSymbolAsync(void *to, const T &symbol, size_t bytes, size_t offset = 0,
                                           hipMemcpyKind kind = hipMemcpyDeviceToHost, hipStream_t stream = 0) {
  return hipMemcpyFromSymbolAsync(to, (const void *)&symbol, bytes, offset, kind, stream);
}

template <class... Params>
inline hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, void (*kernel)(Params...), int blockThreads,
                                                               size_t sharedBytes) {
  return hipOccupancyMaxActiveBlocksPerMultiprocessor(blocks, (const void *)kernel, blockThreads, sharedBytes);
}

template <class... Params>
inline hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, void (*kernel)(Params...),
                                                                        int blockThreads, size_t sharedBytes,
                                                                        unsigned flags) {
  return hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, (const void *)kernel, blockThreads, sharedBytes, flags);
}

template <class Kernel>
inline hipError_t hipOccupancyMaxPotentialBlockSize(int *blocks, int *blockThreads, Kernel kernel,
                                                    size_t sharedBytes = 0, int mostThreads = 0) {
  return hipOccupancyMaxPotentialBlockSize(blocks, blockThreads, (const void *)kernel, sharedBytes, mostThreads);
}

/* `sharedBytes` is a function of the block's size. */
template <class Kernel, class Bytes>
inline hipError_t hipOccupancyMaxPotentialBlockSizeVariableSMemWithFlags(int *blocks, int *blockThreads, Kernel kernel,
                                                                         Bytes sharedBytes, int mostThreads = 0,
                                                                         unsigned flags = 0) {
  hipFuncAttributes attributes = {};
  int processors = 0, best = -1;
  hipError_t status = blocks && blockThreads ? hipFuncGetAttributes(&attributes, (const void *)kernel) : hipErrorInvalidValue;
  if (!status) status = hipDeviceGetAttribute(&processors, hipDeviceAttributeMultiprocessorCount, 0);
  if (mostThreads <= 0 || mostThreads > attributes.maxThreadsPerBlock) mostThreads = attributes.maxThreadsPerBlock;
  for (int threads = mostThreads, held; !status && threads > 0; threads = (threads - 1) / 32 * 32) {
    status = hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&held, (const void *)kernel, threads, sharedBytes(threads), flags);
    if (!status && held * threads > best) best = held * threads, *blocks = held * processors, *blockThreads = threads;
  }
  return status;
}

template <class Kernel, class Bytes>
inline hipError_t hipOccupancyMaxPotentialBlockSizeVariableSMem(int *blocks, int *blockThreads, Kernel kernel,
                                                                Bytes sharedBytes, int mostThreads = 0) {
  return hipOccupancyMaxPotentialBlockSizeVariableSMemWithFlags(blocks, blockThreads, kernel, sharedBytes, mostThreads);
}

template <class Kernel>
inline hipError_t hipOccupancyMaxPotentialBlockSizeWithFlags(int *blocks, int *blockThreads, Kernel kernel,
                                                             size_t sharedBytes = 0, int mostThreads = 0, unsigned flags = 0) {
  auto fixed = [=](int) { return sharedBytes; };
  return hipOccupancyMaxPotentialBlockSizeVariableSMemWithFlags(blocks, blockThreads, kernel, fixed, mostThreads, flags);
}

template <class... Params>
inline hipError_t hipLaunchCooperativeKernel(void (*kernel)(Params...), dim3 grid, dim3 block, void **args,
                                             unsigned sharedBytes = 0, hipStream_t stream = 0) {
  return hipLaunchCooperativeKernel((const void *)kernel, grid, block, args, sharedBytes, stream);
}

template <class T> inline hipError_t hipMallocHost(T **pointer, size_t bytes, unsigned flags = hipHostMallocDefault) {
  return hipHostMalloc((void **)pointer, bytes, flags);
}

template <class T> inline hipError_t hipHostGetDevicePointer(T **onDevice, void *onHost, unsigned flags) {
  return hipHostGetDevicePointer((void **)onDevice, onHost, flags);
}

template <class... Params>
inline hipError_t hipLaunchKernel(void (*kernel)(Params...), dim3 grid, dim3 block, void **args, size_t sharedBytes = 0,
                                  hipStream_t stream = 0) {
  return hipLaunchKernel((const void *)kernel, grid, block, args, sharedBytes, stream);
}

template <class... Params, class... Args>
inline hipError_t hipLaunchKernelEx(const hipLaunchConfig_t *config, void (*kernel)(Params...), Args &&...args) {
  return [=](Params... converted) {
    void *pointers[] = {(void *)&converted..., nullptr};
    return hipLaunchKernelExC(config, (const void *)kernel, pointers);
  }(static_cast<Args &&>(args)...);
}

template <class... Params> inline hipError_t hipFuncGetAttributes(hipFuncAttributes *found, void (*kernel)(Params...)) {
  return hipFuncGetAttributes(found, (const void *)kernel);
}

template <class... Params>
inline hipError_t hipFuncSetAttribute(void (*kernel)(Params...), hipFuncAttribute attribute, int value) {
  return hipFuncSetAttribute((const void *)kernel, attribute, value);
}

template <class... Params> inline hipError_t hipFuncSetCacheConfig(void (*kernel)(Params...), hipFuncCache_t preference) {
  return hipFuncSetCacheConfig((const void *)kernel, preference);
}

template <class... Params> inline hipError_t hipFuncSetSharedMemConfig(void (*kernel)(Params...), hipSharedMemConfig banks) {
  return hipFuncSetSharedMemConfig((const void *)kernel, banks);
}

/* Since HIP 7, the driver's forms of a fill take the runtime's struct. Only a call finds these friends, by its node, so each
   name alone still stands for one function, as std::bind needs. */
struct hipGraphNode {
  template <class = void>
  friend hipError_t hipDrvGraphAddMemsetNode(hipGraphNode_t *node, hipGraph_t graph, const hipGraphNode_t *after,
                                             size_t afterCount, const hipMemsetParams *params, hipCtx_t) {
    return hipGraphAddMemsetNode(node, graph, after, afterCount, params);
  }

  template <class = void>
  friend hipError_t hipDrvGraphExecMemsetNodeSetParams(hipGraphExec_t exec, hipGraphNode_t node,
                                                       const hipMemsetParams *params, hipCtx_t) {
    return hipGraphExecMemsetNodeSetParams(exec, node, params);
  }
};

namespace kernweld_detail {

/* The type of one channel: a vector's `x`, or a scalar itself. */
template <class T> auto channel_of(int) -> decltype(T::x);
template <class T> auto channel_of(...) -> T;

} // namespace kernweld_detail

template <class T> inline hipChannelFormatDesc hipCreateChannelDesc() {
  using Channel = decltype(kernweld_detail::channel_of<T>(0));
  const int bits = 8 * sizeof(Channel), channels = sizeof(T) / sizeof(Channel);
  const hipChannelFormatKind kind = !std::is_integral<Channel>::value ? hipChannelFormatKindFloat
                                    : std::is_signed<Channel>::value  ? hipChannelFormatKindSigned
                                                                      : hipChannelFormatKindUnsigned;
  return hipCreateChannelDesc(bits, channels > 1 ? bits : 0, channels > 2 ? bits : 0, channels > 3 ? bits : 0, kind);
}
