// Uses the driver as NVIDIA's runtime does, through dlopen and cuGetProcAddress. Its graph is a line of four kernels, one
// from other code, and a child with four more. Arguments: the image of each kind of kernel, and then things to do.
// LINE may spell another line before the child: `s` for a step, `o` for the other kernel, and `~` for that as a dependent launch.
// `c` is a kernel that sets a condition and an if of three steps, `w` the same with a while, `W` that with large
// grids, and `a` allocates the cells.
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <dlfcn.h>
#include <fstream>
#include <iterator>
#include <string>
#include <unistd.h>

static void *entry(const char *name) {
  static auto get = reinterpret_cast<decltype(&cuGetProcAddress)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2"));
  void *found;
  get(name, &found, CUDA_VERSION, 0, nullptr);
  return found;
}
#define TRY(name, ...) reinterpret_cast<decltype(&name)>(entry(#name))(__VA_ARGS__)
#define CALL(name, ...) if (reinterpret_cast<decltype(&name)>(entry(#name))(__VA_ARGS__)) exit(2)

int main(int count, char **arguments) {
  std::ifstream file(arguments[1]);
  std::string image(std::istreambuf_iterator<char>(file), {});
  struct { unsigned magic, version; const void *image, *name; } wrapper{0x466243B1, 1, image.data(), nullptr};
  CUlibrary library;
  CUkernel kernel;
  CUmodule module;
  CUfunction step, other, decide;
  CALL(cuLibraryLoadData, &library, &wrapper, nullptr, nullptr, 0, nullptr, nullptr, 0);
  CALL(cuLibraryGetKernel, &kernel, library, "step");
  CALL(cuKernelGetFunction, &step, kernel);
  CALL(cuLibraryGetKernel, &kernel, library, "decide");
  CALL(cuKernelGetFunction, &decide, kernel);
  auto load = reinterpret_cast<int (*)(void *, void *, const char *)>(dlsym(dlopen("./libcublas.so.13", RTLD_NOW), "load"));
  if (load(entry("cuModuleLoad"), &module, arguments[2])) exit(2);
  CALL(cuModuleGetFunction, &other, module, "other");

  CUdeviceptr cells;
  CUgraph graph, child;
  CUgraphNode last = nullptr, last_in_child = nullptr, holder;
  CALL(cuMemAlloc, &cells, 512);
  CALL(cuGraphCreate, &graph, 0);
  CALL(cuGraphCreate, &child, 0);
  std::string line = getenv("LINE") ? getenv("LINE") : "sssso", kinds = line + "ssss";
  if (const char *mappings = getenv("MAPPINGS")) {
    CUmemGenericAllocationHandle memory;
    CUmemAllocationProp properties{.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CALL(cuMemCreate, &memory, 512, &properties, 0);
    for (int i = 0; i < atoi(mappings); i++) {
      CALL(cuMemMap, cells + 4096 * i, 512, 0, memory, 0);
      CALL(cuMemSetAccess, cells + 4096 * i, 512, &access, 1);
    }
  }
  for (size_t i = 0; i < kinds.size(); i++) {
    if (kinds[i] == 'a') {
      CUDA_MEM_ALLOC_NODE_PARAMS allocation{};
      CALL(cuGraphAddMemAllocNode, &last, graph, nullptr, 0, &allocation);
      cells = allocation.dptr;
      continue;
    }
    if (kinds[i] == 'c' || kinds[i] == 'w' || kinds[i] == 'W') {
      CUgraphNodeParams branch{CU_GRAPH_NODE_TYPE_CONDITIONAL};
      CALL(cuGraphConditionalHandleCreate, &branch.conditional.handle, graph, nullptr, 0, 0);
      branch.conditional.size = 1, branch.conditional.type = kinds[i] == 'c' ? CU_GRAPH_COND_TYPE_IF : CU_GRAPH_COND_TYPE_WHILE;
      void *pointer = &branch.conditional.handle;
      CUDA_KERNEL_NODE_PARAMS params{decide, 1, 1, 1, 1, 1, 1, 0, &pointer};
      CUgraphNode before = last, decided, inner = nullptr;
      CALL(cuGraphAddKernelNode, &decided, graph, &before, before != nullptr, &params);
      CALL(cuGraphAddNode, &last, graph, &decided, nullptr, 1, &branch);
      pointer = &cells, params.func = step, params.gridDimX = kinds[i] == 'W' ? 10000 : 1;
      for (int step = 0; step < 3; step++) CALL(cuGraphAddKernelNode, &inner, branch.conditional.phGraph_out[0], &(before = inner), step > 0, &params);
      continue;
    }
    if (kinds[i] == 'f') {
      static unsigned on_the_host;
      CUDA_MEMSET_NODE_PARAMS fill{reinterpret_cast<CUdeviceptr>(&on_the_host), 0, 0, 4, 1, 1};
      CUgraphNode before = last;
      CUcontext context;
      CALL(cuCtxGetCurrent, &context);
      CALL(cuGraphAddMemsetNode, &last, graph, &before, 1, &fill, context);
      continue;
    }
    CUdeviceptr cell = cells + 4 * i;
    void *pointer = &cell;
    CUDA_KERNEL_NODE_PARAMS params{kinds[i] == 's' ? step : other, 1, 1, 1, 1, 1, 1, 0, &pointer};
    CUgraphNode &end = i < line.size() ? last : last_in_child, before = end;
    CALL(cuGraphAddKernelNode, &end, i < line.size() ? graph : child, &before, before && kinds[i] != '~', &params);
    CUgraphEdgeData overlap{CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 0, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    if (kinds[i] == '~') CALL(cuGraphAddDependencies, graph, &before, &end, &overlap, 1);
  }
  CALL(cuGraphAddChildGraphNode, &holder, graph, &last, 1, child);
  CUgraphExec executable;
  CUstream stream;
  CALL(cuStreamCreateWithPriority, &stream, 0, 0);
  bool has_graph = !getenv("NO_GRAPH");
  if (has_graph) CALL(cuGraphInstantiateWithFlags, &executable, graph, getenv("KEEP_ALLOCATIONS") ? 0 : CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
  if (!getenv("KEEP_GRAPH")) CALL(cuGraphDestroy, graph);

  for (int i = 3; i < count; i++) {
    std::string action = arguments[i];
    if (action == "launch") CALL(cuGraphLaunch, executable, stream);
    void *argument = &cells;
    if (action == "plain") CALL(cuLaunchKernel, step, 1, 1, 1, 1, 1, 1, 0, stream, &argument, nullptr);
    for (int launch = 0; action == "repeat" && launch < 9; launch++) CALL(cuLaunchKernel, other, 1, 1, 1, 1, 1, 1, 0, stream, &argument, nullptr);
    if (action == "shift") *static_cast<CUdeviceptr *>(argument) += 4;
    if (action == "configure") CALL(cuFuncSetCacheConfig, other, CU_FUNC_CACHE_PREFER_L1);
    if (action == "unload") CALL(cuLibraryUnload, library);
    if (action == "disable" || action == "enable") CALL(cuGraphNodeSetEnabled, executable, last, action == "enable");
    CUDA_KERNEL_NODE_PARAMS changed{action == "swap" ? step : other, 1, 1, 1, 1, 1, 1, 0, &argument};
    if (action == "repoint" || action == "swap") CALL(cuGraphExecKernelNodeSetParams, executable, last, &changed);
    if (action == "edit") CALL(cuGraphKernelNodeSetParams, last, &changed);
    if (action == "update") CALL(cuGraphExecUpdate, executable, graph, nullptr);
    CUdeviceptr more;
    if (action == "allocate" || action == "exhaust") CALL(cuMemAlloc, &more, action == "allocate" ? 512 : 1ull << 32);
    if (action == "trim") CALL(cuDeviceGraphMemTrim, 0);
    if (action == "bad-update") printf("status %d\n", TRY(cuGraphNodeSetEnabled, executable, nullptr, 0));
    if (action == "free") CALL(cuMemFree, cells);
    if (action == "move") CALL(cuStreamCreateWithPriority, &stream, 0, 0);
    for (int launch = 0; action == "many" && launch < 400; launch++, usleep(5000)) CALL(cuGraphLaunch, executable, stream);
    if (action == "leave") CALL(cuCtxSetCurrent, nullptr);
    if (action == "release") CALL(cuDevicePrimaryCtxRelease, 0);
    for (int launch = 0; action == "many-in-captures" && launch < 400; launch++, usleep(5000)) {
      CUstream captured;
      CALL(cuStreamCreateWithPriority, &captured, 0, 0);
      if (launch % 5) CALL(cuStreamBeginCapture, captured, CU_STREAM_CAPTURE_MODE_GLOBAL);
      CALL(cuGraphLaunch, executable, stream);
      if (launch % 5) CALL(cuStreamEndCapture, captured, &graph);
    }
    if (action == "report") puts(reinterpret_cast<char *(*)()>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "kw_internal_report"))());
    if (action == "again") {
      CALL(cuGraphExecDestroy, executable);
      CALL(cuGraphInstantiateWithFlags, &executable, graph, 0);
    }
    if (action == "sleep") usleep(1500000);
    for (int launch = 0; action == "burst" && launch < 120; launch++) CALL(cuGraphLaunch, executable, stream);
  }
  if (has_graph) CALL(cuGraphExecDestroy, executable);
  if (getenv("SHOW_CONTEXT")) {
    CUcontext current;
    unsigned flags;
    int is_active;
    CALL(cuCtxGetCurrent, &current);
    CALL(cuDevicePrimaryCtxGetState, 0, &flags, &is_active);
    printf("current %d, active %d\n", current != nullptr, is_active);
  }
  return 7;
}
