// Makes the mistake that its argument names. A comment marks each line that a finding must point to.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <functional>
#include <map>
#include <string>
#include <vector>

constexpr int N = 64;

namespace cells {
template <int AMOUNT> __global__ void raise(int *data, int first) {
  data[first + blockIdx.x * blockDim.x + threadIdx.x] = AMOUNT;  // raise
}
}  // namespace cells

__global__ void gather(int *out, const int *in) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int value = in[i];  // gather
  out[i] = value;
}

__global__ void count(int *total) {
  atomicAdd(total, 1);  // count
}

__global__ void reverse(int *data, bool waits, int shift) {
  __shared__ int tile[N];
  tile[threadIdx.x + shift] = threadIdx.x;  // tile write
  if (waits) __syncthreads();
  int value = tile[N - 1 - threadIdx.x];  // tile read
  data[threadIdx.x] = value;
}

__global__ void skip(int *data) {
  if (threadIdx.x < 16) __syncthreads();  // skipped barrier
  data[threadIdx.x] = 1;
}

// An early return, a flag that many threads set, and an exchange within each warp: none of them is a mistake.
__global__ void innocent(int *data, int count) {
  __shared__ int flag, tile[N];
  if (threadIdx.x >= count) return;
  flag = 1;
  tile[threadIdx.x] = data[threadIdx.x];
  __syncwarp();
  int value = tile[threadIdx.x ^ 1];
  __syncthreads();
  data[threadIdx.x] = value + flag;
}

int *allocate(bool written = true) {
  int *data;
  hipMalloc(&data, N * sizeof(int));
  if (written) hipMemset(data, 0, N * sizeof(int));
  return data;
}

struct Graph {
  hipGraph_t graph;
  bool destroys = false;
  Graph() { hipGraphCreate(&graph, 0); }

  template <class... Arg>
  hipGraphNode_t add(std::vector<hipGraphNode_t> after, void (*kernel)(Arg...), int blocks, Arg... args) {
    void *pointers[] = {&args...};
    hipKernelNodeParams params{};
    params.func = reinterpret_cast<void *>(kernel);
    params.gridDim = dim3(blocks);
    params.blockDim = dim3(16);
    params.kernelParams = pointers;
    hipGraphNode_t node;
    hipGraphAddKernelNode(&node, graph, after.data(), after.size(), &params);
    return node;
  }

  void launch(std::function<void()> first = [] {}) {
    hipGraphExec_t exec;
    hipGraphInstantiateWithFlags(&exec, graph, 0);
    first();
    for (int i = 0; i < 3; i++) hipGraphLaunch(exec, 0);
    if (destroys) hipGraphExecDestroy(exec);
  }
};

int main(int, char **arguments) {
  int *a = allocate(), *b = allocate();
  const int *in = a;
  Graph g;
  hipStream_t stream;
  hipStreamCreate(&stream);
  std::map<std::string, std::function<void()>> cases = {
      {"none", [&] {
         auto low = g.add({}, cells::raise<1>, 2, a, 0), high = g.add({}, cells::raise<2>, 2, a, 32);
         auto gathered = g.add({low, high}, gather, 4, b, in);
         for (int i = 0; i < 2; i++) g.add({gathered}, count, 2, a);
         g.launch();
         innocent<<<1, N>>>(a, 40);
         reverse<<<2, N>>>(b, true, 0);
       }},
      {"race", [&] {
         auto low = g.add({}, cells::raise<1>, 2, a, 0);
         g.add({}, cells::raise<2>, 1, a, 37);
         g.add({low}, gather, 4, b, in);
         g.launch();
       }},
      {"race_in_child", [&] {
         Graph child;
         child.add({}, count, 1, a);
         hipGraphNode_t node;
         hipGraphAddMemcpyNode1D(&node, g.graph, nullptr, 0, b, a, 8, hipMemcpyDeviceToDevice);
         hipGraphAddChildGraphNode(&node, g.graph, nullptr, 0, child.graph);
         g.launch();
       }},
      {"overrun", [&] {
         g.add({}, cells::raise<1>, 4, a, 1);
         g.destroys = true;
         g.launch();
       }},
      {"freed", [&] {
         hipFree(a);
         allocate();
         gather<<<1, N>>>(b, a);
       }},
      {"freed_before_launch", [&] {
         g.add({}, gather, 4, b, in);
         g.launch([&] { hipFree(a); });
       }},
      {"freed_in_stream", [&] {
         hipMallocAsync(&a, N * sizeof(int), stream);
         cells::raise<1><<<1, N, 0, stream>>>(a, 0);
         hipFreeAsync(a, stream);
         gather<<<1, N, 0, stream>>>(b, a);
       }},
      {"freed_in_graph", [&] {
         hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal);
         hipMallocAsync(&a, N * sizeof(int), stream);
         cells::raise<1><<<1, N, 0, stream>>>(a, 0);
         hipFreeAsync(a, stream);
         gather<<<1, N, 0, stream>>>(b, a);
         hipStreamEndCapture(stream, &g.graph);
         g.launch();
       }},
      {"uninitialised", [&] {
         int *fresh = allocate(false);
         cells::raise<1><<<1, N - 1>>>(fresh, 0);
         hipMemcpy(a, fresh, N * sizeof(int), hipMemcpyDeviceToDevice);
         gather<<<1, N>>>(b, a);
       }},
      {"shared_race", [&] { reverse<<<1, N>>>(a, false, 0); }},
      {"shared_overrun", [&] { reverse<<<1, N>>>(a, true, 1); }},
      {"divergent", [&] { skip<<<1, N>>>(a); }},
  };
  cases.at(arguments[1])();
  hipDeviceSynchronize();
  printf("done\n");
  return 3;
}
