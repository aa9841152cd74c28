// Captures step, product, step, product, and a step on the first product's result. The mock driver captures nothing, so
// each launch is also added to a line of nodes. Arguments: the steps' image, how cuBLAS is reached, and whose workspaces it has.
#include <cuda.h>
#include <dlfcn.h>
#include <fstream>
#include <iterator>
#include <string>

struct Handle { void (*launch)(const char *, CUdeviceptr); CUdeviceptr workspace; int hides; };
extern "C" int cublasSetWorkspace_v2(Handle *, CUdeviceptr, size_t);
extern "C" int cublasSgemm_v2(Handle *, int, int, int, int, int, void *, CUdeviceptr, int, CUdeviceptr, int, void *, CUdeviceptr, int);

static CUmodule module;
static CUstream stream;
static CUgraph graph;
static CUgraphNode last;
static int products;

static void add(CUfunction function, CUdeviceptr address) {
  void *argument = &address;
  CUDA_KERNEL_NODE_PARAMS params{function, 1, 1, 1, 1, 1, 1, 0, &argument};
  CUgraphNode before = last;
  cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, &argument, nullptr);
  cuGraphAddKernelNode(&last, graph, &before, before != nullptr, &params);
}

static void launch(const char *name, CUdeviceptr address) {
  CUfunction function;
  cuModuleGetFunction(&function, module, ("nvjet_" + std::string(name) + std::to_string(products)).c_str());
  add(function, address);
}

int main(int, char **arguments) {
  std::string way = arguments[2], workspaces = arguments[3];
#ifdef LINKED
  auto set_workspace = [] { return cublasSetWorkspace_v2; };
  auto multiply = [] { return cublasSgemm_v2; };
#else
  void *blas = dlopen("./blas/libcublas.so.13", RTLD_NOW), *early = way == "early" ? dlsym(blas, "cublasSgemm_v2") : nullptr;
  auto set_workspace = [&] { return reinterpret_cast<decltype(&cublasSetWorkspace_v2)>(dlsym(blas, "cublasSetWorkspace_v2")); };
  auto multiply = [&] { return reinterpret_cast<decltype(&cublasSgemm_v2)>(early ? early : dlsym(blas, "cublasSgemm_v2")); };
#endif
  std::ifstream file(arguments[1]);
  std::string image(std::istreambuf_iterator<char>(file), {});
  CUlibrary library;
  CUkernel kernel;
  CUfunction step;
  CUdeviceptr cells, own[2];
  cuInit(0);
  cuLibraryLoadData(&library, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  cuLibraryGetKernel(&kernel, library, "step"), cuKernelGetFunction(&step, kernel), cuModuleLoad(&module, "without-ptx");
  cuMemAlloc(&cells, 512), cuMemAlloc(&own[0], 512), cuMemAlloc(&own[1], 512);
  cuStreamCreateWithPriority(&stream, 0, 0), cuGraphCreate(&graph, 0);

  Handle handles[2]{{launch, own[0]}, {launch, own[1]}};
  CUdeviceptr results[2]{cells + 64, cells + 128};
  cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  for (int i = 0; i < 2; i++) {
    Handle *handle = &handles[workspaces == "one-handle" ? 0 : i];
    if (workspaces == "shared") set_workspace()(handle, cells + 256, 64);
    if (workspaces == "apart") set_workspace()(handle, cells + 256 + 64 * i, 64);
    handle->hides = workspaces == "hiding";
    add(step, cells + 4 * i), products++;
    multiply()(handle, 0, 0, 2, 2, 2, nullptr, cells + 16, 2, cells + 16, 2, nullptr, results[i], 2);
  }
  add(step, results[0] + 12);
  CUgraph unused;
  CUgraphExec executable;
  cuStreamEndCapture(stream, &unused), cuGraphInstantiateWithFlags(&executable, graph, 0);
  cuGraphLaunch(executable, stream);
  if (arguments[4]) {
    void *argument = &results[0];
    CUDA_KERNEL_NODE_PARAMS params;
    CUgraphNode nodes[7];
    size_t count = 7;
    cuGraphGetNodes(graph, nodes, &count), cuGraphKernelNodeGetParams(nodes[4], &params);
    params.kernelParams = &argument;
    cuGraphExecKernelNodeSetParams(executable, nodes[4], &params), cuGraphLaunch(executable, stream);
  }
}
