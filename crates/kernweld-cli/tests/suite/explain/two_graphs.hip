// Runs two graphs, prints its argument and a result, and exits with 3.
#include <cstdio>
#include <hip/hip_runtime.h>

namespace cells {
template <int amount> __global__ void raise(int *cell) { *cell += amount; }
}

// Nothing can be known of what this touches.
__global__ void raise_indirectly(int **pointer) { **pointer += 100; }

int main(int, char **arguments) {
  int *values, **pointer, first;
  hipMalloc(&values, 16 * sizeof(int));
  hipMalloc(&pointer, sizeof(int *));
  hipMemset(values, 0, 16 * sizeof(int));
  hipMemcpy(pointer, &values, sizeof values, hipMemcpyHostToDevice);
  hipStream_t stream;
  hipStreamCreate(&stream);
  for (int awkward = 0; awkward < 2; awkward++) {
    hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal);
    for (int i = 0; i < 16; i++) cells::raise<2><<<1, 1, 0, stream>>>(values + i);
    if (awkward) {
      hipLaunchHostFunc(stream, [](void *) {}, nullptr);
      raise_indirectly<<<1, 1, 0, stream>>>(pointer);
    }
    hipGraph_t graph;
    hipGraphExec_t executable;
    hipStreamEndCapture(stream, &graph);
    hipGraphInstantiateWithFlags(&executable, graph, 0);
    hipGraphLaunch(executable, stream);
  }
  hipStreamSynchronize(stream);
  hipMemcpy(&first, values, sizeof first, hipMemcpyDeviceToHost);
  printf("%s %d\n", arguments[1], first);
  return 3;
}
