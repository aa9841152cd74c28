/* The structs and calls whose form in CUDA differs from HIP's. Each call has CUDA 13's form, and in C++ CUDA 12's too. An
 * edge is always a full one, which serves whatever its data asks for. */
#pragma once

typedef unsigned long long cudaGraphConditionalHandle;

typedef struct cudaKernelNodeParams {
  void *func;
  dim3 gridDim, blockDim;
  unsigned sharedMemBytes;
  void **kernelParams, **extra;
} cudaKernelNodeParams, cudaKernelNodeParamsV2;

typedef struct cudaMemsetParams {
  void *dst;
  size_t pitch;
  unsigned value, elementSize;
  size_t width, height;
} cudaMemsetParams, cudaMemsetParamsV2;

/* Adding the node sets `phGraph_out` to its bodies, which are empty and live as long as it does. */
typedef struct cudaConditionalNodeParams {
  cudaGraphConditionalHandle handle;
  cudaGraphConditionalNodeType type;
  unsigned size;
  cudaGraph_t *phGraph_out;
} cudaConditionalNodeParams;

typedef struct cudaGraphNodeParams {
  cudaGraphNodeType type;
  int reserved0[3];
  union {
    long long reserved1[29];
    cudaKernelNodeParams kernel;
    cudaMemcpyNodeParams memcpy;
    cudaMemsetParams memset;
    cudaHostNodeParams host;
    cudaChildGraphNodeParams graph;
    cudaEventWaitNodeParams eventWait;
    cudaEventRecordNodeParams eventRecord;
    cudaMemAllocNodeParams alloc;
    cudaMemFreeNodeParams free;
    cudaConditionalNodeParams conditional;
  };
  long long reserved2;
} cudaGraphNodeParams;

typedef struct cudaGraphExecUpdateResultInfo {
  cudaGraphExecUpdateResult result;
  cudaGraphNode_t errorNode, errorFromNode;
} cudaGraphExecUpdateResultInfo;

/* Each of these fills `room` and returns it, or passes a null pointer on to be refused. */
static inline hipKernelNodeParams *kw_internal_kernel(hipKernelNodeParams *room, const cudaKernelNodeParams *given) {
  if (!given) return 0;
  room->func = given->func, room->gridDim = given->gridDim, room->blockDim = given->blockDim;
  room->sharedMemBytes = given->sharedMemBytes, room->kernelParams = given->kernelParams, room->extra = given->extra;
  return room;
}

static inline hipMemsetParams *kw_internal_memset(hipMemsetParams *room, const cudaMemsetParams *given) {
  if (!given) return 0;
  room->dst = given->dst, room->pitch = given->pitch, room->value = given->value;
  room->elementSize = given->elementSize, room->width = given->width, room->height = given->height;
  return room;
}

static inline hipGraphNodeParams *kw_internal_any(hipGraphNodeParams *room, const cudaGraphNodeParams *given) {
  if (!given) return 0;
  __builtin_memcpy((void *)room, given, sizeof *room);
  if (given->type == cudaGraphNodeTypeKernel) kw_internal_kernel(&room->kernel, &given->kernel);
  if (given->type == cudaGraphNodeTypeMemset) kw_internal_memset(&room->memset, &given->memset);
  return room;
}

#define KW_NEW_NODE cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *after
#define KW_NODE_CALLS(Kind, Params, convert)                                                                           \
  static inline cudaError_t cudaGraphAdd##Kind##Node(KW_NEW_NODE, size_t count, const cuda##Params *params) {          \
    hip##Params room;                                                                                                  \
    return hipGraphAdd##Kind##Node(node, graph, after, count, convert(&room, params));                                 \
  }                                                                                                                    \
  static inline cudaError_t cudaGraph##Kind##NodeSetParams(cudaGraphNode_t node, const cuda##Params *params) {         \
    hip##Params room;                                                                                                  \
    return hipGraph##Kind##NodeSetParams(node, convert(&room, params));                                                \
  }                                                                                                                    \
  static inline cudaError_t cudaGraphExec##Kind##NodeSetParams(cudaGraphExec_t exec, cudaGraphNode_t node,             \
                                                               const cuda##Params *params) {                           \
    hip##Params room;                                                                                                  \
    return hipGraphExec##Kind##NodeSetParams(exec, node, convert(&room, params));                                      \
  }
KW_NODE_CALLS(Kernel, KernelNodeParams, kw_internal_kernel)
KW_NODE_CALLS(Memset, MemsetParams, kw_internal_memset)

static inline cudaError_t cudaGraphKernelNodeGetParams(cudaGraphNode_t node, cudaKernelNodeParams *params) {
  hipKernelNodeParams it;
  cudaError_t status = hipGraphKernelNodeGetParams(node, params ? &it : 0);
  if (status) return status;
  cudaKernelNodeParams found = {it.func, it.gridDim, it.blockDim, it.sharedMemBytes, it.kernelParams, it.extra};
  return *params = found, status;
}

static inline cudaError_t cudaGraphMemsetNodeGetParams(cudaGraphNode_t node, cudaMemsetParams *params) {
  hipMemsetParams it;
  cudaError_t status = hipGraphMemsetNodeGetParams(node, params ? &it : 0);
  if (status) return status;
  cudaMemsetParams found = {it.dst, it.pitch, it.value, it.elementSize, it.width, it.height};
  return *params = found, status;
}

static inline cudaError_t cudaGraphKernelNodeCopyAttributes(cudaGraphNode_t to, cudaGraphNode_t from) {
  return hipGraphKernelNodeCopyAttributes(from, to);
}

static inline cudaError_t cudaGraphAddNode(KW_NEW_NODE, const cudaGraphEdgeData *edges, size_t count,
                                           cudaGraphNodeParams *params) {
  if (params && params->type == cudaGraphNodeTypeConditional) {
    cudaConditionalNodeParams *it = &params->conditional;
    return kw_internal_add_conditional(node, graph, after, count, it->handle, it->type, it->size, &it->phGraph_out);
  }
  hipGraphNodeParams room = {hipGraphNodeTypeEmpty};
  cudaError_t status = hipGraphAddNode(node, graph, after, count, kw_internal_any(&room, params));
  if (!status && room.type == cudaGraphNodeTypeMemAlloc) params->alloc = room.alloc;
  return status;
}

static inline cudaError_t cudaGraphNodeSetParams(cudaGraphNode_t node, cudaGraphNodeParams *params) {
  hipGraphNodeParams room = {hipGraphNodeTypeEmpty};
  return hipGraphNodeSetParams(node, kw_internal_any(&room, params));
}

static inline cudaError_t cudaGraphExecNodeSetParams(cudaGraphExec_t exec, cudaGraphNode_t node, cudaGraphNodeParams *params) {
  hipGraphNodeParams room = {hipGraphNodeTypeEmpty};
  return hipGraphExecNodeSetParams(exec, node, kw_internal_any(&room, params));
}

static inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t *exec, cudaGraph_t graph,
                                               unsigned long long flags KW_DEFAULT(0)) {
  return hipGraphInstantiateWithFlags(exec, graph, flags);
}

static inline cudaError_t cudaGraphExecUpdate(cudaGraphExec_t exec, cudaGraph_t graph, cudaGraphExecUpdateResultInfo *info) {
  if (info) info->errorFromNode = 0;
  return hipGraphExecUpdate(exec, graph, info ? &info->errorNode : 0, info ? &info->result : 0);
}

static inline cudaError_t kw_internal_plain_edges(cudaError_t status, cudaGraphEdgeData *edges, const size_t *count) {
  if (!status && edges) __builtin_memset(edges, 0, *count * sizeof *edges);
  return status;
}

#define KW_EDGE_CALLS(Change, Neighbours)                                                                              \
  static inline cudaError_t cudaGraph##Change##Dependencies(cudaGraph_t graph, const cudaGraphNode_t *from,            \
                                                            const cudaGraphNode_t *to, const cudaGraphEdgeData *edges, \
                                                            size_t count) {                                            \
    return hipGraph##Change##Dependencies(graph, from, to, count);                                                     \
  }                                                                                                                    \
  static inline cudaError_t cudaGraphNodeGet##Neighbours(cudaGraphNode_t node, cudaGraphNode_t *nodes,                 \
                                                         cudaGraphEdgeData *edges, size_t *count) {                    \
    return kw_internal_plain_edges(hipGraphNodeGet##Neighbours(node, nodes, count), nodes ? edges : 0, count);         \
  }
KW_EDGE_CALLS(Add, Dependencies)
KW_EDGE_CALLS(Remove, DependentNodes)

static inline cudaError_t cudaGraphGetEdges(cudaGraph_t graph, cudaGraphNode_t *from, cudaGraphNode_t *to,
                                            cudaGraphEdgeData *edges, size_t *count) {
  return kw_internal_plain_edges(hipGraphGetEdges(graph, from, to, count), from ? edges : 0, count);
}

/* A null list of edges' data stands for full edges. */
static inline cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *status,
                                                   unsigned long long *id KW_DEFAULT(0), cudaGraph_t *graph KW_DEFAULT(0),
                                                   const cudaGraphNode_t **after KW_DEFAULT(0),
                                                   const cudaGraphEdgeData **edges KW_DEFAULT(0),
                                                   size_t *count KW_DEFAULT(0)) {
  if (edges) *edges = 0;
  return hipStreamGetCaptureInfo_v2(stream, status, id, graph, after, count);
}

static inline cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t stream, cudaGraphNode_t *after,
                                                              const cudaGraphEdgeData *edges, size_t count,
                                                              unsigned flags KW_DEFAULT(0)) {
  return hipStreamUpdateCaptureDependencies(stream, after, count, flags);
}

static inline int kw_internal_device_at(cudaMemLocation location) {
  return location.type == cudaMemLocationTypeHost ? cudaCpuDeviceId : location.id;
}

static inline cudaError_t cudaMemAdvise(const void *pointer, size_t bytes, cudaMemoryAdvise advice, cudaMemLocation location) {
  return hipMemAdvise(pointer, bytes, advice, kw_internal_device_at(location));
}

static inline cudaError_t cudaMemPrefetchAsync(const void *pointer, size_t bytes, cudaMemLocation location, unsigned flags,
                                               cudaStream_t stream KW_DEFAULT(0)) {
  return hipMemPrefetchAsync(pointer, bytes, kw_internal_device_at(location), stream);
}

static inline cudaError_t cudaEventCreate(cudaEvent_t *event) { return hipEventCreate(event); }

static inline cudaError_t cudaRuntimeGetVersion(int *version) {
  cudaError_t status = hipRuntimeGetVersion(version);
  if (!status) *version = CUDART_VERSION;
  return status;
}

static inline cudaError_t cudaDriverGetVersion(int *version) { return cudaRuntimeGetVersion(version); }

/* A profiler that is not there has nothing to start. */
static inline cudaError_t cudaProfilerStart(void) { return hipInit(0); }
static inline cudaError_t cudaProfilerStop(void) { return hipInit(0); }

enum { cudaSharedmemCarveoutDefault = -1, cudaSharedmemCarveoutMaxL1 = 0, cudaSharedmemCarveoutMaxShared = 100 };

/* These limits are refused with cudaErrorUnsupportedLimit. */
#define cudaLimitDevRuntimeSyncDepth ((cudaLimit)3)
#define cudaLimitDevRuntimePendingLaunchCount ((cudaLimit)3)
#define cudaLimitMaxL2FetchGranularity ((cudaLimit)3)
#define cudaLimitPersistingL2CacheSize ((cudaLimit)3)

/* An access policy is a hint, which changes nothing. A stream has no other attribute. */
static inline cudaError_t cudaStreamSetAttribute(cudaStream_t stream, cudaStreamAttrID attribute, const cudaStreamAttrValue *value) {
  unsigned flags;
  return value && attribute == cudaStreamAttributeAccessPolicyWindow ? hipStreamGetFlags(stream, &flags) : cudaErrorInvalidValue;
}
static inline cudaError_t cudaCtxResetPersistingL2Cache(void) { return hipInit(0); }

#ifdef __cplusplus
/* The earlier forms. A literal 0 could be a count or a null pointer, so some are templates that take only a count. */
static inline cudaError_t cudaEventCreate(cudaEvent_t *event, unsigned flags) { return hipEventCreateWithFlags(event, flags); }
static inline cudaError_t cudaGraphAddNode(KW_NEW_NODE, size_t count, cudaGraphNodeParams *params) {
  return cudaGraphAddNode(node, graph, after, nullptr, count, params);
}
static inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t *exec, cudaGraph_t graph, cudaGraphNode_t *culprit, char *log,
                                               size_t logBytes) {
  return hipGraphInstantiate(exec, graph, culprit, log, logBytes);
}
static inline cudaError_t cudaGraphExecUpdate(cudaGraphExec_t exec, cudaGraph_t graph, cudaGraphNode_t *culprit,
                                              cudaGraphExecUpdateResult *result) {
  return hipGraphExecUpdate(exec, graph, culprit, result);
}

#define KW_EARLIER_EDGE_CALLS(Change, Neighbours)                                                                      \
  static inline cudaError_t cudaGraph##Change##Dependencies(cudaGraph_t graph, const cudaGraphNode_t *from,            \
                                                            const cudaGraphNode_t *to, size_t count) {                 \
    return hipGraph##Change##Dependencies(graph, from, to, count);                                                     \
  }                                                                                                                    \
  static inline cudaError_t cudaGraphNodeGet##Neighbours(cudaGraphNode_t node, cudaGraphNode_t *nodes, size_t *count) { \
    return hipGraphNodeGet##Neighbours(node, nodes, count);                                                            \
  }
KW_EARLIER_EDGE_CALLS(Add, Dependencies)
KW_EARLIER_EDGE_CALLS(Remove, DependentNodes)

static inline cudaError_t cudaGraphGetEdges(cudaGraph_t graph, cudaGraphNode_t *from, cudaGraphNode_t *to, size_t *count) {
  return hipGraphGetEdges(graph, from, to, count);
}
template <class Count, class = typename std::enable_if<std::is_same<Count, size_t>::value>::type>
inline cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *status, unsigned long long *id,
                                            cudaGraph_t *graph, const cudaGraphNode_t **after, Count *count) {
  return hipStreamGetCaptureInfo_v2(stream, status, id, graph, after, count);
}
template <class Count, class = typename std::enable_if<std::is_integral<Count>::value>::type>
inline cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t stream, cudaGraphNode_t *after, Count count,
                                                       unsigned flags = 0) {
  return hipStreamUpdateCaptureDependencies(stream, after, count, flags);
}
static inline cudaError_t cudaMemAdvise(const void *pointer, size_t bytes, cudaMemoryAdvise advice, int device) {
  return hipMemAdvise(pointer, bytes, advice, device);
}
static inline cudaError_t cudaMemPrefetchAsync(const void *pointer, size_t bytes, int device, cudaStream_t stream = 0) {
  return hipMemPrefetchAsync(pointer, bytes, device, stream);
}
#endif

/* In C++ a symbol is the variable itself, unless it is a `const void *`. */
#ifdef __cplusplus
template <class T> inline const void *kw_internal_symbol(const T &symbol) { return (const void *)&symbol; }
inline const void *kw_internal_symbol(const void *const &symbol) { return symbol; }
#define KW_GENERIC template <class Symbol> inline
#define KW_SYMBOL const Symbol &
#else
#define kw_internal_symbol(symbol) symbol
#define KW_GENERIC static inline
#define KW_SYMBOL const void *
#endif
#define KW_LIST(...) __VA_ARGS__
#define KW_SYMBOL_CALLS(name, parameters, ...)                                                                         \
  KW_GENERIC cudaError_t cuda##name##ToSymbol(KW_LIST parameters, KW_SYMBOL to, const void *from, size_t bytes,        \
                                              size_t offset, cudaMemcpyKind kind) {                                    \
    return hip##name##ToSymbol(__VA_ARGS__, kw_internal_symbol(to), from, bytes, offset, kind);                        \
  }                                                                                                                    \
  KW_GENERIC cudaError_t cuda##name##FromSymbol(KW_LIST parameters, void *to, KW_SYMBOL from, size_t bytes,            \
                                                size_t offset, cudaMemcpyKind kind) {                                  \
    return hip##name##FromSymbol(__VA_ARGS__, to, kw_internal_symbol(from), bytes, offset, kind);                      \
  }
KW_SYMBOL_CALLS(GraphAddMemcpyNode, (KW_NEW_NODE, size_t count), node, graph, after, count)
KW_SYMBOL_CALLS(GraphMemcpyNodeSetParams, (cudaGraphNode_t node), node)
KW_SYMBOL_CALLS(GraphExecMemcpyNodeSetParams, (cudaGraphExec_t exec, cudaGraphNode_t node), exec, node)

#undef KW_NEW_NODE
