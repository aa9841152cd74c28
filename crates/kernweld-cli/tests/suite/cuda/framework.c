// Stands for a Python framework that finds the driver's functions as soon as it is imported: by linking, with dlsym, and
// with cuGetProcAddress. `use_gpu` makes a graph of four kernels, and launches it in each of those ways.
#include <cuda.h>
#include <dlfcn.h>

static __typeof__(&cuGraphLaunch) found, asked_for;

__attribute__((constructor)) static void import(void) {
  found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGraphLaunch");
  cuGetProcAddress("cuGraphLaunch", (void **)&asked_for, CUDA_VERSION, 0, 0);
}

void use_gpu(const char *image) {
  CUcontext context;
  CUlibrary library;
  CUkernel kernel;
  CUdeviceptr cells;
  CUgraph graph;
  CUgraphNode last = 0;
  CUgraphExec executable;
  CUstream stream;
  void *argument = &cells;
  CUDA_KERNEL_NODE_PARAMS params = {0, 1, 1, 1, 1, 1, 1, 0, &argument};

  cuInit(0);
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  cuLibraryLoadData(&library, image, 0, 0, 0, 0, 0, 0);
  cuLibraryGetKernel(&kernel, library, "step");
  cuKernelGetFunction(&params.func, kernel);
  cuMemAlloc(&cells, 512);
  cuGraphCreate(&graph, 0);
  for (int node = 0; node < 4; node++, cells += 4) {
    CUgraphNode before = last;
    cuGraphAddKernelNode(&last, graph, &before, node > 0, &params);
  }
  cuGraphInstantiateWithFlags(&executable, graph, 0);
  cuStreamCreateWithPriority(&stream, 0, 0);
  cuGraphLaunch(executable, stream);
  found(executable, stream);
  asked_for(executable, stream);
}
