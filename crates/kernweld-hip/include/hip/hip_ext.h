/* Launches that record events around the kernel. */
#pragma once

#include "hip_runtime_api.h"

#ifdef __cplusplus
namespace kernweld_detail {

template <class T> struct Exactly {
  using type = T;
};

} // namespace kernweld_detail

template <class... Params>
inline void hipExtLaunchKernelGGL(void (*kernel)(Params...), dim3 grid, dim3 block, uint32_t sharedBytes,
                                  hipStream_t stream, hipEvent_t start, hipEvent_t stop, uint32_t flags,
                                  typename kernweld_detail::Exactly<Params>::type... args) {
  void *pointers[] = {(void *)&args..., nullptr};
  (void)hipExtLaunchKernel((const void *)kernel, grid, block, pointers, sharedBytes, stream, start, stop, (int)flags);
}
#endif
