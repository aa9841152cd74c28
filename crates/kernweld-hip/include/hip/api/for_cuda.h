/* What CUDA's runtime has and HIP lacks. A part of cuda_runtime_api.h, whose names are the ones to use. */
#pragma once

typedef enum kw_internal_conditional {
  kw_internal_if = 0,
  kw_internal_while = 1,
  kw_internal_switch = 2
} kw_internal_conditional;

hipError_t kw_internal_conditional_handle(unsigned long long *handle, hipGraph_t graph, unsigned value KW_DEFAULT(0),
                                          unsigned assignsValue KW_DEFAULT(0));
hipError_t kw_internal_add_conditional(hipGraphNode_t *node, hipGraph_t graph, const hipGraphNode_t *after,
                                       size_t afterCount, unsigned long long handle, kw_internal_conditional kind,
                                       unsigned size, hipGraph_t **bodies);
const char *kw_internal_cuda_error_name(hipError_t error);
