// What the programs of this folder share. Each prints lines that must not change under `kernweld run`.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>
#include <functional>
#include <vector>
#ifdef ONE_CALL
#include <kernweld.h>
#endif

#define CHECK(call)                                                         \
  do {                                                                      \
    if (int status = (call)) {                                              \
      fprintf(stderr, "%s:%d: %s: %d\n", __FILE__, __LINE__, #call, status); \
      exit(2);                                                              \
    }                                                                       \
  } while (0)

inline cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreate(&stream));
  return stream;
}

inline unsigned next_random() {
  static unsigned state = 1;
  return (state = state * 1664525u + 1013904223u) >> 8;
}

// Values in [0.5, 1.5) for floats, and any 24 bits for integers.
template <class T> void scramble(T *device, size_t count) {
  std::vector<T> values(count);
  for (T &value : values) value = T(0.5) ? T(0.5 + next_random() / 16777216.) : T(next_random());
  CHECK(cudaMemcpy(device, values.data(), count * sizeof(T), cudaMemcpyHostToDevice));
  CHECK(cudaDeviceSynchronize());
}

template <class T> T *random_buffer(size_t count) {
  T *device;
  CHECK(cudaMalloc(&device, count * sizeof(T)));
  scramble(device, count);
  return device;
}

template <class T> void print_hash(const char *name, const T *device, size_t count) {
  std::vector<unsigned char> bytes(count * sizeof(T));
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemcpy(bytes.data(), device, bytes.size(), cudaMemcpyDefault));
  unsigned long long hash = 0;
  for (unsigned char byte : bytes) hash = (hash ^ byte) * 1099511628211ull + 1;
  printf("%s: %016llx\n", name, hash);
  fflush(stdout);
}

inline cudaGraph_t capture(cudaStream_t stream, const std::function<void()> &enqueue) {
  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  enqueue();
  CHECK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

// Says, in the order of the report's graphs, whether this one should ever run fused.
inline cudaGraphExec_t instantiate(cudaGraph_t graph, bool fuses, unsigned long long flags = 0) {
  cudaGraphExec_t executable;
  CHECK(cudaGraphInstantiateWithFlags(&executable, graph, flags));
  printf("expect %s\n", fuses ? "fused" : "unchanged");
  return executable;
}

// The same, for a graph whose node handles are not needed again. One that may block has a plan, which the stand-in never runs.
inline cudaGraphExec_t finish(cudaGraph_t graph, bool fuses, bool needs_the_stand_in = false, bool may_block = false) {
#ifdef ONE_CALL
  cudaGraph_t faster = kw_compile_cuda_graph(graph);
  CHECK((faster != graph) != (fuses && !needs_the_stand_in));
  if (faster != graph) CHECK(cudaGraphDestroy(graph));
  graph = faster;
#endif
  cudaGraphExec_t executable = instantiate(graph, fuses && !may_block);
  CHECK(cudaGraphDestroy(graph));
  return executable;
}
