/* Compiles a graph of NVIDIA's CUDA runtime. Include <kernweld.h> after <cuda_runtime.h>, and link with -lkernweld. */
#ifndef KERNWELD_CUDA_H
#define KERNWELD_CUDA_H

#ifdef __cplusplus
extern "C" {
#endif
void *kw_internal_compile_cuda_graph(void *graph, const void *(*stub_of)(void *node));
#ifdef __cplusplus
}
#endif

/* Only the program's own copy of the CUDA runtime knows which host function stands for a node's kernel. */
static inline const void *kw_internal_stub_of(void *node) {
  struct cudaKernelNodeParams params;
  cudaError_t earlier = cudaPeekAtLastError();
  if (cudaGraphKernelNodeGetParams((cudaGraphNode_t)node, &params) == cudaSuccess) return params.func;
  if (earlier == cudaSuccess) (void)cudaGetLastError();
  return 0;
}

/* Returns a new graph that gives the same bytes in fewer launches, for the caller to instantiate and destroy. If there
 * is none, it returns `graph` itself, and KERNWELD_LOG=info shows why. `graph` is never changed, and its node handles do
 * not name the new graph's nodes. The call waits for the compiler, and may wait until the GPU is idle. */
static inline cudaGraph_t kw_compile_cuda_graph(cudaGraph_t graph) {
  return (cudaGraph_t)kw_internal_compile_cuda_graph(graph, kw_internal_stub_of);
}

#endif
