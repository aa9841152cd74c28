// 10,000 nodes: 100 steps, each a child graph of 99 kernels side by side, and then one more kernel.
#include "../device/check.h"

__global__ void worker(int *cell) { ++*cell; }
__global__ void gather(int *cells) { cells[99] += cells[0] + cells[98]; }

hipGraphNode_t add(hipGraph_t graph, void (*kernel)(int *), int *argument, hipGraphNode_t *after) {
  void *arguments[] = {&argument};
  hipKernelNodeParams params{};
  params.func = (void *)kernel, params.kernelParams = arguments;
  params.gridDim = params.blockDim = 1;
  hipGraphNode_t node;
  require(hipGraphAddKernelNode(&node, graph, after, after ? 1 : 0, &params));
  return node;
}

int main() {
  int *cells = to_device(std::vector<int>(100));
  hipGraph_t step, graph;
  require(hipGraphCreate(&step, 0)), require(hipGraphCreate(&graph, 0));
  for (int i = 0; i < 99; i++) add(step, worker, cells + i, nullptr);
  hipGraphNode_t last = nullptr;
  for (int i = 0; i < 100; i++) {
    hipGraphNode_t child;
    require(hipGraphAddChildGraphNode(&child, graph, &last, last ? 1 : 0, step));
    last = add(graph, gather, cells, &child);
  }
  hipGraphExec_t executable;
  require(hipGraphInstantiateWithFlags(&executable, graph, 0));
}
