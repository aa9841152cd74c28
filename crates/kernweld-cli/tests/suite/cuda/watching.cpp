// Links to the driver, and puts other work around the launches of a graph that can be fused. Arguments: two images of
// watching.cu, for graphs and for plain launches, and then things to do. Each is done on the graph's stream, or on another if it ends in a quote.
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <dlfcn.h>
#include <map>
#include <string>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(call) if (call) exit(2)

// As from a driver that is newer than kernweld.
extern "C" CUresult cuDoSomethingNew(long, double, long, long, long, long, long, float, long, long, long, long, long, long, long, long, long, long);

CUmodule module;
CUdeviceptr cells, elsewhere;

CUfunction function(const std::string &name) {
  static std::map<std::pair<CUmodule, std::string>, CUfunction> known;
  CUfunction &found = known[{module, name}];
  CHECK(!found && cuModuleGetFunction(&found, module, name.c_str()));
  return found;
}

CUgraphExec line_of(const char *kernel, int length) {
  CUgraph graph;
  CUgraphNode last = nullptr;
  CUgraphExec executable;
  CHECK(cuGraphCreate(&graph, 0));
  CUfunction code = function(kernel);
  for (CUdeviceptr cell = cells; cell < cells + 4 * length; cell += 4) {
    void *argument = &cell;
    CUDA_KERNEL_NODE_PARAMS params{code, 1, 1, 1, 1, 1, 1, 0, &argument};
    CUgraphNode before = last;
    CHECK(cuGraphAddKernelNode(&last, graph, &before, before != nullptr, &params));
  }
  CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  return executable;
}

int main(int count, char **arguments) {
  CUstream streams[2];
  CUevent event;
  CUipcMemHandle shared;
  void *found;
  CHECK(cuInit(0) || cuModuleLoad(&module, arguments[1]) || cuMemAlloc(&cells, 512) || cuMemAlloc(&elsewhere, 512));
  for (CUstream &stream : streams) CHECK(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0));
  CHECK(cuEventCreate(&event, 0));
  CUgraphExec graph = line_of("step", 3), poller = line_of("poll", 1);
  CHECK(cuModuleLoad(&module, arguments[2]));

  for (int index = 3; index < count; index++) {
    std::string action = arguments[index];
    CUstream stream = streams[action.ends_with("'")];
    if (action.ends_with("'")) action.pop_back();
    void *argument = &elsewhere;
    auto call_new = [](auto *call) { CHECK(call(1, 2.5, 3, 4, 5, 6, 7, 8.5f, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18)); };

    if (action == "graph") { CHECK(cuGraphLaunch(graph, stream)); }
    else if (action == "polling-graph") { CHECK(cuGraphLaunch(poller, stream)); }
    else if (action == "wait-value") { CHECK(cuStreamWaitValue32(stream, cells + 8, 1, 0)); }
    else if (action == "wait-elsewhere") { CHECK(cuStreamWaitValue32(stream, elsewhere, 1, 0)); }
    else if (action == "fill") { CHECK(cuMemsetD32Async(cells + 8, 0, 1, stream)); }
    else if (action == "fill-elsewhere") { CHECK(cuMemsetD32Async(cells + 12, 0, 100, stream)); }
    else if (action == "host") { CHECK(cuLaunchHostFunc(stream, nullptr, nullptr)); }
    else if (action == "record") { CHECK(cuEventRecord(event, stream)); }
    else if (action == "await") { CHECK(cuStreamWaitEvent(stream, event, 0)); }
    else if (action == "sync") { CHECK(cuStreamSynchronize(stream)); }
    else if (action == "query-event") { CHECK(cuEventQuery(event)); }
    else if (action == "sync-all") { CHECK(cuCtxSynchronize()); }
    else if (action == "destroy") { CHECK(cuStreamDestroy(stream)); }
    else if (action == "export") { CHECK(cuIpcGetMemHandle(&shared, cells + 256)); }
    else if (action == "export-elsewhere") { CHECK(cuIpcGetMemHandle(&shared, elsewhere)); }
    else if (action == "aim") elsewhere = cells;
    else if (action == "size") {
      size_t bytes;
      CHECK(cuMemAlloc(&elsewhere, 1 << 20) || cuMemGetAddressRange(&elsewhere, &bytes, elsewhere));
      printf("%zu bytes\n", bytes);
    } else if (action.ends_with("optimised")) {
      CUjit_option option = CU_JIT_OPTIMIZATION_LEVEL;
      void *level = reinterpret_cast<void *>(action == "optimised" ? 4 : 0);
      CUlibrary library;
      CHECK(cuLibraryLoadFromFile(&library, arguments[1], &option, &level, 1, nullptr, nullptr, 0) || cuLibraryGetModule(&module, library));
      graph = line_of("scale", 3);
    } else if (action == "new") call_new(cuDoSomethingNew);
    else if (action == "look-up-new") { CHECK(cuGetProcAddress("cuDoSomethingNew", &found, CUDA_VERSION, 0, nullptr)); }
    else if (action == "call-it") call_new(reinterpret_cast<decltype(&cuDoSomethingNew)>(found));
    else if (action.ends_with(".so")) {
      auto through = reinterpret_cast<int (*)(void *, void *, void *)>(dlsym(dlopen(action.c_str(), RTLD_NOW), "load"));
      CHECK(through(reinterpret_cast<void *>(cuGetExportTable), &found, &shared));
    } else if (action == "after-fault") {
      printf("status %d %d\n", cuStreamSynchronize(stream), cuGraphLaunch(graph, stream));
    } else if (action == "fork") {
      if (setbuf(stdout, nullptr), fork()) return wait(nullptr), 0;
    } else CHECK(cuLaunchKernel(function(action), 1, 1, 1, 1, 1, 1, 0, stream, &argument, nullptr));
  }
}
