// A stand-in for NVIDIA's driver that keeps graphs and runs nothing, but see running.h. A launch prints its kernels, each with those that it
// is ordered after, as in "launch: first; second < first;". Generated kernels are all called "fused", a
// kernel that is a dependent launch starts with "~", and a graph that is not one line of kernels ends in "branches".
// A conditional node's first body is in braces, and with SHOW_ARGUMENTS each of the program's kernels has its offset in its buffer.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda.h>
#include <dlfcn.h>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <unistd.h>
#include <vector>

struct CUmod_st { bool generated; };
struct CUfunc_st { CUmodule module; std::string name; };
struct CUgraphNode_st {
  CUgraph graph;
  CUgraphNodeType type;
  CUDA_KERNEL_NODE_PARAMS kernel;
  // Every kernel of the tests takes one pointer.
  CUdeviceptr argument;
  void *pointer;
  CUgraph child;
  CUgraphNode original;
  CUgraph body;
  bool is_disabled;
  CUDA_MEMSET_NODE_PARAMS fill;
  CUDA_MEMCPY3D copy;
};
using Edge = std::pair<CUgraphNode, CUgraphNode>;
struct CUgraph_st { std::vector<CUgraphNode> nodes; std::map<Edge, CUgraphEdgeData> edges; unsigned handles = 0; };
struct CUgraphExec_st { CUgraph graph; unsigned long long flags; std::string text; unsigned kernels; };
struct CUstream_st { double clock; bool is_capturing; };
struct CUevent_st { double time; };

static std::mutex lock;
static std::map<CUdeviceptr, size_t> allocations;
static CUcontext const context = reinterpret_cast<CUcontext>(0x1000);
static bool asked(const char *what) { return getenv("MOCK") && !strcmp(getenv("MOCK"), what); }
// A fresh driver is not started and has no context, and cuGetProcAddress gives it a launch function that no symbol names.
static thread_local CUcontext contexts[8] = {asked("fresh") ? nullptr : context}, *current = contexts;
static thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
static int retains = !asked("fresh"), captures;
static bool is_capture_spoilt, has_faulted;

static CUresult add(CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, CUgraphNode_st node) {
  node.graph = graph;
  graph->nodes.push_back(*out = new CUgraphNode_st(node));
  for (size_t i = 0; i < count; i++)
    if (after[i]->graph != graph || !graph->edges.insert({{after[i], *out}, {}}).second) return CUDA_ERROR_INVALID_VALUE;
  return CUDA_SUCCESS;
}

static void set(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *params) {
  node->kernel = *params, node->argument = *static_cast<CUdeviceptr *>(params->kernelParams[0]);
}

static CUgraph clone(CUgraph graph) {
  CUgraph copy = new CUgraph_st;
  std::map<CUgraphNode, CUgraphNode> clones;
  for (CUgraphNode node : graph->nodes) add(&clones[node], copy, nullptr, 0, *node), clones[node]->original = node;
  for (auto [edge, data] : graph->edges) copy->edges[{clones[edge.first], clones[edge.second]}] = data;
  return copy;
}

// An executable's copy of a node, wherever that is nested.
static CUgraphNode find(CUgraph graph, CUgraphNode original) {
  for (CUgraphNode node : graph->nodes) {
    if (node->original == original || node == original) return node;
    if (CUgraphNode inner = node->body ? find(node->body, original) : nullptr) return inner;
  }
  return nullptr;
}

static std::set<std::string> describe(CUgraph graph, std::set<std::string> entry, CUgraphExec executable) {
  std::map<CUgraphNode, std::set<std::string>> done;
  std::set<std::string> all = entry;
  while (done.size() < graph->nodes.size())
    for (CUgraphNode node : graph->nodes) {
      bool ready = !done.count(node);
      std::set<std::string> before = entry;
      bool overlaps = false;
      for (auto [edge, data] : graph->edges)
        if (edge.second == node && (ready &= done.count(edge.first)))
          before.insert(done[edge.first].begin(), done[edge.first].end()), overlaps |= data.type;
      if (!ready) continue;
      if (node->child) before = describe(node->child, before, executable);
      if (node->body) executable->text += " {", describe(node->body, {}, executable), executable->text += " }";
      if (node->type == CU_GRAPH_NODE_TYPE_KERNEL && !node->is_disabled) {
        std::string name = node->kernel.func->module->generated ? "fused" : node->kernel.func->name;
        if (node->kernel.func->name == "kernweld_test_condition") name = "test";
        executable->text += (overlaps && name != "fused" ? " ~" : " ") + name, executable->kernels++;
        if (getenv("SHOW_ARGUMENTS") && name != "fused") executable->text += "(" + std::to_string(node->argument % 512) + ")";
        for (const std::string &earlier : before) executable->text += " < " + earlier;
        executable->text += ";", before.insert(name);
      }
      all.insert(before.begin(), before.end()), done[node] = before;
    }
  std::set<CUgraphNode> starts, ends;
  for (auto [edge, _] : graph->edges) starts.insert(edge.first), ends.insert(edge.second);
  bool has_joins = std::ranges::any_of(graph->nodes, [](auto node) { return node->type == CU_GRAPH_NODE_TYPE_EMPTY; });
  size_t links = graph->nodes.size() - 1;
  if (has_joins || graph->edges.size() != links || starts.size() != links || ends.size() != links) executable->text += " branches";
  return all;
}

static bool fails(std::string name) {
  return has_faulted && !name.starts_with("cuGet") && !name.ends_with("Current") && !name.ends_with("CaptureMode");
}

#include "running.h"

#define CALL(name, parameters, ...)                  \
  extern "C" CUresult name parameters {              \
    std::lock_guard<std::mutex> guard(lock);         \
    if (fails(#name)) return CUresult(700);          \
    __VA_ARGS__;                                     \
    return CUDA_SUCCESS;                             \
  }
#define UNSAFE_IN_CAPTURE is_capture_spoilt |= captures && mode != CU_STREAM_CAPTURE_MODE_RELAXED
#define REFUSE return CUDA_ERROR_INVALID_VALUE

// These keep the names that older programs link to.
#undef cuGraphGetEdges
#undef cuEventElapsedTime

CALL(cuGetProcAddress, (const char *name, void **out, int, cuuint64_t, CUdriverProcAddressQueryResult *),
     Dl_info self; dladdr(&lock, &self); void *library = dlopen(self.dli_fname, RTLD_LAZY);
     if (!(*out = dlsym(library, (name + std::string("_v2")).c_str()))) *out = dlsym(library, name);
     auto unnamed = +[](CUgraphExec executable, CUstream stream) { return cuGraphLaunch(executable, stream); };
     if (asked("fresh") && !strcmp(name, "cuGraphLaunch")) *out = reinterpret_cast<void *>(unnamed))
static bool is_started = !asked("fresh");
CALL(cuInit, (unsigned), is_started = true)
CALL(cuGetExportTable, (const void **, const CUuuid *))
CALL(cuIpcGetMemHandle, (CUipcMemHandle *, CUdeviceptr))
CALL(cuDoSomethingNew, (long a, double b, long c, long d, long e, long f, long g, float h, long i, long j, long k, long l, long m,
                        long n, long o, long p, long q, long r),
     printf("new: %ld %g %ld %ld %ld %ld %ld %g %ld %ld %ld %ld %ld %ld %ld %ld %ld %ld\n", a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r))
CALL(cuDriverGetVersion, (int *out), *out = getenv("MOCK_VERSION") ? atoi(getenv("MOCK_VERSION")) : 13000)
CALL(cuGetErrorString, (CUresult, const char **out), *out = "refused")
CALL(cuDeviceGetCount, (int *out), if (!is_started) return CUDA_ERROR_NOT_INITIALIZED; *out = 1)
CALL(cuDeviceGet, (CUdevice *out, int), *out = 0)
CALL(cuDeviceGetName, (char *out, int, CUdevice), strcpy(out, "mock"))
CALL(cuDeviceGetUuid_v2, (CUuuid *out, CUdevice), memset(out, 0xab, sizeof *out))
CALL(cuDeviceTotalMem, (size_t *out, CUdevice), *out = 1 << 30)
CALL(cuDeviceGetAttribute, (int *out, CUdevice_attribute which, CUdevice),
     *out = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 0
            : which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? 132 : 65535)
CALL(cuDevicePrimaryCtxRetain, (CUcontext *out, CUdevice), *out = context, retains++)
CALL(cuDevicePrimaryCtxRelease, (CUdevice), retains--)
CALL(cuDevicePrimaryCtxGetState, (CUdevice, unsigned *, int *active), *active = retains > 0)
CALL(cuCtxSetCurrent, (CUcontext next), if (!retains) abort(); *current = next)
CALL(cuCtxPushCurrent, (CUcontext next), if (!retains) abort(); *++current = next)
CALL(cuCtxPopCurrent, (CUcontext *out), *out = *current--)
CALL(cuCtxGetCurrent, (CUcontext *out), *out = *current)
CALL(cuCtxGetDevice, (CUdevice *out), *out = 0)
CALL(cuCtxGetStreamPriorityRange, (int *, int *))
CALL(cuCtxRecordEvent, (CUcontext, CUevent event), is_capture_spoilt |= captures, event->time = asked("busy") || is_running ? -1 : 0)
extern "C" CUresult cuCtxSynchronize() {
  while (asked("busy")) pause();
  for (std::lock_guard<std::mutex> guard(lock); run_a_step();) {}
  return CUDA_SUCCESS;
}
CALL(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *other), std::swap(mode, *other))

CALL(cuMemAlloc, (CUdeviceptr *out, size_t bytes), UNSAFE_IN_CAPTURE; static CUdeviceptr next = 1ull << 40;
     allocations[*out = next] = bytes; next += (bytes + 511) / 512 * 512)
static CUdeviceptr pinned;
CALL(cuMemHostAlloc, (void **out, size_t bytes, unsigned), allocations[pinned = (1ull << 40) + (1 << 23)] = bytes; *out = (void *)pinned)
CALL(cuMemFree, (CUdeviceptr address), while (run_a_step()) {} allocations.erase(address))
CALL(cuMemGetInfo, (size_t *free, size_t *total), *free = *total = 1ull << 32)
CALL(cuMemsetD32Async, (CUdeviceptr to, unsigned value, size_t count, CUstream stream), RUNNING(submit(stream, fill_work(to, value, count))))
// Every byte of memory holds the number of launches so far.
static unsigned char contents;
CALL(cuMemcpyAsync, (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream),
     RUNNING(submit(stream, copy_work(to, from, bytes)));
     if (from >> 40 == 1 && to >> 40 == 1) return CUDA_SUCCESS;
     if (from >> 40 == 1) memset(reinterpret_cast<void *>(to), contents, bytes);
     else contents = *reinterpret_cast<unsigned char *>(from))
CALL(cuMemcpyHtoDAsync, (CUdeviceptr, const void *, size_t, CUstream))
CALL(cuMemcpy, (CUdeviceptr to, CUdeviceptr, size_t bytes), memset(reinterpret_cast<void *>(to), 1, bytes))
CALL(cuMemGetAddressRange, (CUdeviceptr *start, size_t *bytes, CUdeviceptr address),
     std::tie(*start, *bytes) = *std::prev(allocations.upper_bound(address)))
CALL(cuMemRetainAllocationHandle, (CUmemGenericAllocationHandle *, void *), if (!asked("mapped")) REFUSE)
CALL(cuMemRelease, (CUmemGenericAllocationHandle))
CALL(cuMemCreate, (CUmemGenericAllocationHandle *out, size_t, const CUmemAllocationProp *, unsigned long long), *out = 1)
CALL(cuMemMap, (CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long))
CALL(cuMemSetAccess, (CUdeviceptr, size_t, const CUmemAccessDesc *, size_t))
CALL(cuDeviceGetGraphMemAttribute, (CUdevice, CUgraphMem_attribute, void *out), *static_cast<cuuint64_t *>(out) = 1 << 20)
CALL(cuDeviceGraphMemTrim, (CUdevice), puts("trim"))
CALL(cuEventSynchronize, (CUevent event), RUNNING(run_until([=] { return has_fired(event); })); puts("synchronize"))
CALL(cuPointerGetAttribute, (void *out, CUpointer_attribute, CUdeviceptr), *static_cast<int *>(out) = 0)
CALL(cuPointerGetAttributes, (unsigned count, CUpointer_attribute *which, void **out, CUdeviceptr address),
     for (auto [start, bytes] : allocations) for (unsigned i = 0; i < count && address - start < bytes; i++) {
       if (which[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) *static_cast<unsigned *>(out[i]) = start == pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
       if (which[i] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) *static_cast<CUdeviceptr *>(out[i]) = address;
       if (which[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) *static_cast<CUdeviceptr *>(out[i]) = start;
       if (which[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE) *static_cast<size_t *>(out[i]) = bytes;
     })

CALL(cuStreamCreateWithPriority, (CUstream *out, unsigned, int), *out = new CUstream_st{})
CALL(cuStreamGetFlags, (CUstream, unsigned *out), *out = CU_STREAM_NON_BLOCKING)
CALL(cuStreamDestroy, (CUstream))
CALL(cuStreamGetCtx, (CUstream, CUcontext *out), *out = context)
CALL(cuStreamBeginCapture, (CUstream stream, CUstreamCaptureMode), stream->is_capturing = true, captures++)
CALL(cuStreamEndCapture, (CUstream stream, CUgraph *), stream->is_capturing = false, captures--;
     if (is_capture_spoilt) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
CALL(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus *out), *out = CUstreamCaptureStatus(stream > CU_STREAM_PER_THREAD && stream->is_capturing))
CALL(cuStreamQuery, (CUstream stream), if (asked("slow-streams") || !queue_of(stream).empty()) return CUDA_ERROR_NOT_READY)
CALL(cuStreamWaitValue32, (CUstream, CUdeviceptr, cuuint32_t, unsigned))
CALL(cuLaunchHostFunc, (CUstream, CUhostFn, void *))
CALL(cuStreamSynchronize, (CUstream stream), run_until([=] { return queue_of(stream).empty(); }))
CALL(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned), RUNNING(await(stream, event)); puts("wait"))
CALL(cuEventCreate, (CUevent *out, unsigned), *out = new CUevent_st{})
CALL(cuEventDestroy, (CUevent event), marks.erase(event), delete event)
CALL(cuEventRecord, (CUevent event, CUstream stream), RUNNING(mark(stream, event)); event->time = stream->clock)
CALL(cuEventQuery, (CUevent event), UNSAFE_IN_CAPTURE; if (event->time < 0 || !has_fired(event)) return CUDA_ERROR_NOT_READY)
CALL(cuEventElapsedTime, (float *out, CUevent start, CUevent end), *out = end->time - start->time)

CALL(cuLinkCreate, (unsigned, CUjit_option *, void **, CUlinkState *))
CALL(cuLinkAddData, (CUlinkState, CUjitInputType, void *, size_t, const char *, unsigned, CUjit_option *, void **),
     if (asked("no-assembler")) return CUDA_ERROR_INVALID_PTX)
CALL(cuLinkComplete, (CUlinkState, void **out, size_t *bytes), *out = const_cast<char *>("code"), *bytes = 5)
CALL(cuLinkDestroy, (CUlinkState))
CALL(cuModuleLoadDataEx, (CUmodule *out, const void *, unsigned, CUjit_option *, void **), *out = new CUmod_st{true})
CALL(cuModuleLoad, (CUmodule *out, const char *), *out = new CUmod_st{})
CALL(cuLibraryUnload, (CUlibrary))
CALL(cuLibraryLoadFromFile, (CUlibrary *out, const char *, CUjit_option *, void **, unsigned, CUlibraryOption *, void **, unsigned),
     *out = reinterpret_cast<CUlibrary>(new char))
CALL(cuLibraryGetModule, (CUmodule *out, CUlibrary), *out = new CUmod_st{})
CALL(cuLibraryLoadData, (CUlibrary *out, const void *, CUjit_option *, void **, unsigned, CUlibraryOption *, void **, unsigned),
     *out = reinterpret_cast<CUlibrary>(new char))
CALL(cuLibraryGetKernel, (CUkernel *out, CUlibrary, const char *name), *out = reinterpret_cast<CUkernel>(new CUfunc_st{new CUmod_st{}, name}))
CALL(cuKernelGetFunction, (CUfunction *out, CUkernel kernel), *out = reinterpret_cast<CUfunction>(kernel))
CALL(cuModuleGetFunction, (CUfunction *out, CUmodule module, const char *name), *out = new CUfunc_st{module, name})
CALL(cuFuncGetName, (const char **out, CUfunction function), *out = function->name.c_str())
CALL(cuFuncGetModule, (CUmodule *out, CUfunction function), *out = function->module)
CALL(cuFuncGetAttribute, (int *out, CUfunction_attribute which, CUfunction),
     *out = which == CU_FUNC_ATTRIBUTE_PTX_VERSION || which == CU_FUNC_ATTRIBUTE_BINARY_VERSION ? 90 : 1024)
CALL(cuFuncGetParamInfo, (CUfunction, size_t index, size_t *offset, size_t *bytes), if (index) REFUSE; *offset = 0, *bytes = 8)

CALL(cuGraphCreate, (CUgraph *out, unsigned), *out = new CUgraph_st)
CALL(cuGraphDestroy, (CUgraph graph), graph->nodes.clear(), graph->edges.clear())
CALL(cuGraphClone, (CUgraph *out, CUgraph graph), *out = clone(graph))
CALL(cuGraphConditionalHandleCreate, (CUgraphConditionalHandle *out, CUgraph graph, CUcontext, unsigned, unsigned), *out = ++graph->handles)
CALL(cuGraphAddNode, (CUgraphNode *out, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *, size_t count, CUgraphNodeParams *params),
     add(out, graph, after, count, {nullptr, params->type}); CUgraph *bodies = params->conditional.phGraph_out = new CUgraph[params->conditional.size];
     std::generate_n(bodies, params->conditional.size, [] { return new CUgraph_st; }); (*out)->body = bodies[0])
extern "C" CUresult first_add_node(CUgraphNode *, CUgraph, const CUgraphNode *, size_t, CUgraphNodeParams *) asm("cuGraphAddNode");
CUresult first_add_node(CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, CUgraphNodeParams *params) {
  return cuGraphAddNode(out, graph, after, nullptr, count, params);
}
CALL(cuGraphAddMemAllocNode, (CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *params),
     add(out, graph, after, count, {nullptr, CU_GRAPH_NODE_TYPE_MEM_ALLOC, {}, params->dptr = 1ull << 41}))
CALL(cuGraphMemAllocNodeGetParams, (CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *out), out->dptr = node->argument, out->bytesize = 512)
CALL(cuGraphAddKernelNode, (CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, const CUDA_KERNEL_NODE_PARAMS *params),
     return add(out, graph, after, count, {nullptr, CU_GRAPH_NODE_TYPE_KERNEL, *params, *static_cast<CUdeviceptr *>(params->kernelParams[0])}))
CALL(cuGraphAddMemsetNode, (CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, const CUDA_MEMSET_NODE_PARAMS *params, CUcontext),
     return add(out, graph, after, count, {.type = CU_GRAPH_NODE_TYPE_MEMSET, .fill = *params}))
CALL(cuGraphAddMemcpyNode, (CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, const CUDA_MEMCPY3D *params, CUcontext),
     return add(out, graph, after, count, {.type = CU_GRAPH_NODE_TYPE_MEMCPY, .copy = *params}))
CALL(cuGraphMemsetNodeGetParams, (CUgraphNode node, CUDA_MEMSET_NODE_PARAMS *out), *out = node->fill)
CALL(cuGraphMemcpyNodeGetParams, (CUgraphNode node, CUDA_MEMCPY3D *out), *out = node->copy)
CALL(cuGraphExecMemsetNodeSetParams, (CUgraphExec executable, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *params, CUcontext given),
     if (given != context) REFUSE; find(executable->graph, node)->fill = *params)
CALL(cuGraphExecMemcpyNodeSetParams, (CUgraphExec executable, CUgraphNode node, const CUDA_MEMCPY3D *params, CUcontext given),
     if (given != context) REFUSE; find(executable->graph, node)->copy = *params)
CALL(cuGraphAddEmptyNode, (CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count),
     return add(out, graph, after, count, {nullptr, CU_GRAPH_NODE_TYPE_EMPTY}))
CALL(cuGraphAddChildGraphNode, (CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, CUgraph child),
     return add(out, graph, after, count, {nullptr, CU_GRAPH_NODE_TYPE_GRAPH, {}, 0, nullptr, child}))
CALL(cuGraphChildGraphNodeGetGraph, (CUgraphNode node, CUgraph *out), *out = node->child)
CALL(cuGraphDestroyNode, (CUgraphNode node), std::erase(node->graph->nodes, node);
     std::erase_if(node->graph->edges, [&](auto edge) { return edge.first.first == node || edge.first.second == node; }))
CALL(cuGraphAddDependencies, (CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, const CUgraphEdgeData *data, size_t),
     if (!graph->edges.insert({{*from, *to}, data ? *data : CUgraphEdgeData{}}).second) REFUSE)
CALL(cuGraphRemoveDependencies, (CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, const CUgraphEdgeData *, size_t),
     if (!graph->edges.erase({*from, *to})) REFUSE)
CALL(cuGraphGetNodes, (CUgraph graph, CUgraphNode *out, size_t *count), *count = graph->nodes.size();
     if (out) std::copy(graph->nodes.begin(), graph->nodes.end(), out))
CALL(cuGraphGetEdges_v2, (CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *out, size_t *count), *count = graph->edges.size();
     if (from) for (auto [edge, data] : graph->edges) *from++ = edge.first, *to++ = edge.second, *out++ = data)
CALL(cuGraphNodeGetType, (CUgraphNode node, CUgraphNodeType *out), *out = node->type)
CALL(cuGraphKernelNodeGetParams, (CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *out),
     *out = node->kernel, node->pointer = &node->argument, out->kernelParams = &node->pointer)
CALL(cuGraphKernelNodeGetAttribute, (CUgraphNode, CUkernelNodeAttrID which, CUkernelNodeAttrValue *out),
     out->cooperative = which == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && asked("cooperative");
     out->priority |= which == CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN && is_running;
     out->memSyncDomainMap.remote = which == CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP)
CALL(cuGraphKernelNodeSetAttribute, (CUgraphNode, CUkernelNodeAttrID, const CUkernelNodeAttrValue *))
CALL(cuGraphKernelNodeSetParams, (CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *params), set(node, params))
CALL(cuGraphExecKernelNodeSetParams, (CUgraphExec executable, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *params),
     if (getenv("SHOW_UPDATES") && executable->flags) puts("update"); set(find(executable->graph, node), params))
CALL(cuGraphExecUpdate, (CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo *), executable->graph = clone(graph))
CALL(cuUserObjectCreate, (CUuserObject *, void *, CUhostFn, unsigned, unsigned))
CALL(cuGraphRetainUserObject, (CUgraph, CUuserObject, unsigned, unsigned))
CALL(cuGraphInstantiateWithFlags, (CUgraphExec *out, CUgraph graph, unsigned long long flags), *out = new CUgraphExec_st{clone(graph), flags})
CALL(cuGraphExecGetFlags, (CUgraphExec executable, cuuint64_t *out), *out = asked("from-device") ? CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH : executable->flags)
CALL(cuGraphExecDestroy, (CUgraphExec executable), marks.erase(executable), delete executable)
CALL(cuGraphNodeSetEnabled, (CUgraphExec executable, CUgraphNode node, unsigned is_enabled),
     if (!node) REFUSE; if (node->type == CU_GRAPH_NODE_TYPE_MEMSET) puts("switch a fill"); find(executable->graph, node)->is_disabled = !is_enabled)
CALL(cuLaunchKernel, (CUfunction function, unsigned grid, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream stream, void **each, void **),
     if (!grid) REFUSE; RUNNING(submit(stream, kernel_work(function, grid, *static_cast<CUdeviceptr *>(*each))));
     has_faulted = function->name == "fault", printf("plain: %s(%llx)\n", function->name.c_str(), *static_cast<CUdeviceptr *>(*each)))
CALL(cuFuncSetAttribute, (CUfunction, CUfunction_attribute, int))
CALL(cuFuncSetCacheConfig, (CUfunction, CUfunc_cache))
CALL(cuLaunchKernelEx, (const CUlaunchConfig *config, CUfunction function, void **each, void **),
     RUNNING(submit(config->hStream, kernel_work(function, config->gridDimX, *static_cast<CUdeviceptr *>(*each))));
     printf("kernel: %s\n", function->module->generated ? "fused" : function->name.c_str()))
CALL(cuGraphLaunch, (CUgraphExec executable, CUstream stream), RUNNING(run_graph(executable, stream));
     executable->text = "", executable->kernels = 0;
     describe(executable->graph, {}, executable), printf("launch:%s\n", executable->text.c_str());
     contents += 1 + (asked("wrong-plans") && executable->text.starts_with(" fused"));
     stream->clock += asked("slow-plans") ? 1. / executable->kernels : executable->kernels)
