// Included before a workload, this ends it after its graph's first launch, and prints the checksum.
#include "../workloads/workload.h"

template <class T> int launch_once(const char *, const Enqueue &, hipGraph_t graph, const T *result, size_t count) {
  for (auto &[device, initial] : buffers) CHECK(hipMemcpy(device, initial.data(), initial.size(), hipMemcpyHostToDevice));
  hipGraphExec_t exec;
  CHECK(hipGraphInstantiateWithFlags(&exec, graph, 0));
  CHECK(hipGraphLaunch(exec, nullptr));
  std::vector<T> answer(count);
  CHECK(hipMemcpy(answer.data(), result, count * sizeof(T), hipMemcpyDeviceToHost));
  double checksum = 0;
  for (size_t i = 0; i < count; i++) checksum += std::fabs(double(answer[i])) * (1 + i % 7);
  printf("%.7g\n", checksum);
  return 0;
}

template <class T> int launch_once(const char *name, const Enqueue &launches, const T *result, size_t count) {
  return launch_once(name, launches, capture(launches), result, count);
}

#define measure launch_once
