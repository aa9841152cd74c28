/* Launches that record events around the kernel. */
#pragma once

#include "hide_macros.h"

#include "hip_runtime_api.h"

#ifdef __cplusplus
namespace kernweld_detail {

template <class T> struct Exactly {
  using type = T;
};

template <class... Params>
inline void launch(void (*kernel)(Params...), dim3 grid, dim3 block, uint32_t sharedBytes, hipStream_t stream,
                   hipEvent_t start, hipEvent_t stop, uint32_t flags, typename Exactly<Params>::type... args) {
  void *pointers[] = {(void *)&args..., nullptr};
  (void)hipExtLaunchKernel((const void *)kernel, grid, block, pointers, sharedBytes, stream, start, stop, (int)flags);
}

} // namespace kernweld_detail

/* Of an overloaded or template kernel, the arguments' types choose one. */
template <class... Args, class Kernel = void (*)(typename std::decay<Args>::type...)>
inline void hipExtLaunchKernelGGL(Kernel kernel, dim3 grid, dim3 block, uint32_t sharedBytes, hipStream_t stream,
                                  hipEvent_t start, hipEvent_t stop, uint32_t flags, Args &&...args) {
  kernweld_detail::launch(kernel, grid, block, sharedBytes, stream, start, stop, flags, static_cast<Args &&>(args)...);
}
#endif

KW_RESTORE_MACROS
