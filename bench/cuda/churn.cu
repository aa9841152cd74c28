// churn kept|destroyed|scalars|shapes  Programs that give a compiler no rest. Run each alone and under `kernweld run`.
// The first two make 10,000 different graphs and launch each five times. The others update one graph a million times.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>
#include <string>
#include <sys/resource.h>
#include <vector>

#define CHECK(call) \
  if (int status = (call)) printf("%s gave %d\n", #call, status), exit(2)

constexpr unsigned WORDS = 1 << 16, NODES = 16;

__global__ void step(unsigned *words, unsigned count, unsigned add) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) words[i] = 3 * words[i] + add;
}

struct Step {
  unsigned *words, count, add;
  void *arguments[3] = {&words, &count, &add};
  cudaKernelNodeParams params{(void *)step, dim3((count + 255) / 256), dim3(256), 0, arguments};
};

static cudaGraph_t line(unsigned *words, unsigned seed, cudaGraphNode_t *nodes) {
  cudaGraph_t graph;
  CHECK(cudaGraphCreate(&graph, 0));
  for (unsigned i = 0; i < NODES; i++) {
    Step it{words + (seed + i) % 8 * 4096, 1 + (seed * 31 + i * 97) % 4096, seed};
    CHECK(cudaGraphAddKernelNode(&nodes[i], graph, i ? &nodes[i - 1] : nullptr, i > 0, &it.params));
  }
  return graph;
}

int main(int count, char **arguments) {
  std::string mode = count == 2 ? arguments[1] : "";
  bool updates = mode == "scalars" || mode == "shapes";
  if (!updates && mode != "kept" && mode != "destroyed") return puts("usage: churn kept|destroyed|scalars|shapes"), 2;
  unsigned *words;
  cudaStream_t stream;
  size_t free_before, free_after, total;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cudaMalloc(&words, 4 * WORDS));
  CHECK(cudaMemset(words, 0, 4 * WORDS));
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemGetInfo(&free_before, &total));

  auto start = std::chrono::steady_clock::now();
  cudaGraphNode_t nodes[NODES];
  for (unsigned seed = 0; seed < (updates ? 1 : 10000); seed++) {
    cudaGraph_t graph = line(words, seed, nodes);
    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiate(&executable, graph, 0));
    for (unsigned launch = 0; launch < (updates ? 1000000 / NODES : 5); launch++) {
      for (unsigned i = 0; updates && i < NODES; i++) {
        Step it{words + i % 8 * 4096, mode == "shapes" ? 1 + (launch * 2654435761u + i) % 4096 : 1024, launch};
        CHECK(cudaGraphExecKernelNodeSetParams(executable, nodes[i], &it.params));
      }
      CHECK(cudaGraphLaunch(executable, stream));
    }
    CHECK(cudaGraphDestroy(graph));
    if (mode == "destroyed") CHECK(cudaGraphExecDestroy(executable));
  }
  CHECK(cudaStreamSynchronize(stream));
  double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  std::vector<unsigned> result(WORDS);
  CHECK(cudaMemcpy(result.data(), words, 4 * WORDS, cudaMemcpyDeviceToHost));
  CHECK(cudaMemGetInfo(&free_after, &total));
  unsigned digest = 0;
  for (unsigned word : result) digest = digest * 31 + word;
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  printf("%s: %.3f s, host %ld MiB, device %zu MiB, digest %08x\n", mode.c_str(), seconds, usage.ru_maxrss >> 10,
         (free_before - free_after) >> 20, digest);
}
