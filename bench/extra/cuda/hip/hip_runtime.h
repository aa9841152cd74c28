// What the extra workloads need of NVIDIA's runtime, beyond what the eleven do.
#pragma once
#include_next <hip/hip_runtime.h>

using hipEvent_t = cudaEvent_t;

inline hipError_t hipHostMalloc(void **pointer, size_t bytes) { return cudaMallocHost(pointer, bytes); }

inline hipError_t hipGraphExecKernelNodeSetParams(hipGraphExec_t exec, hipGraphNode_t node, const hipKernelNodeParams *p) {
  cudaKernelNodeParams params{p->func, p->gridDim, p->blockDim, p->sharedMemBytes, p->kernelParams, p->extra};
  return cudaGraphExecKernelNodeSetParams(exec, node, &params);
}

#define hipEventCreate cudaEventCreate
#define hipEventRecord cudaEventRecord
#define hipStreamWaitEvent cudaStreamWaitEvent
