/* The API from C, with the null stream standing for each thread's own. */
#define HIP_API_PER_THREAD_DEFAULT_STREAM
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#include <stdio.h>

_Static_assert(sizeof(hipDeviceProp_t) == 1472 && offsetof(hipDeviceProp_t, gcnArchName) == 1160, "HIP 6's layout");
_Static_assert(sizeof(hipGraphNodeParams) == 256 && offsetof(hipGraphNodeParams, kernel) == 16, "HIP 6's layout");

int main(void) {
  void *memory;
  hipGraph_t graph;
  hipGraphExec_t exec;
  size_t nodes = 0;
  int value = 0;
  int failed = hipMalloc(&memory, 4) || hipStreamBeginCapture(NULL, hipStreamCaptureModeGlobal) ||
               hipMemsetAsync(memory, 1, 4, NULL) || hipStreamEndCapture(hipStreamPerThread, &graph) ||
               hipGraphGetNodes(graph, NULL, &nodes) || hipGraphInstantiate(&exec, graph, NULL, NULL, 0) ||
               hipGraphLaunch(exec, NULL) || hipMemcpy(&value, memory, 4, hipMemcpyDeviceToHost);
  printf("%s, %zu node, %#x\n", hipGetErrorName(hipGetLastError()), nodes, value);
  return failed;
}
