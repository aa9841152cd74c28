// The adam workload under a learning-rate schedule: its rate is set on every update node before each launch.
#include "workload.h"

template <class T> int measure_with_updates(const char *, const Enqueue &, const T *, size_t);
#define measure measure_with_updates
#include "adam.hip"
#undef measure

// adam's buffers are its four arenas and its factors, in that order.
template <class T> int measure_with_updates(const char *, const Enqueue &, const T *weight, size_t total) {
  auto arena = [](int index) { return static_cast<float *>(buffers[index].first); };
  struct Step { Tensor tensor; float *factor; hipGraphNode_t node; } steps[TENSORS];
  float rate = 0.1f;
  auto blocks = [](const Step &step) { return std::min(blocks_for(step.tensor.size), 16); };
  auto with_params = [&](Step &step, auto use) {
    void *arguments[] = {&step.tensor, &step.factor, &rate};
    hipKernelNodeParams params{};
    params.func = reinterpret_cast<void *>(update), params.kernelParams = arguments;
    params.gridDim = blocks(step), params.blockDim = 256;
    use(params);
  };

  hipGraph_t graph;
  hipGraphNode_t last = nullptr;
  CHECK(hipGraphCreate(&graph, 0));
  for (int i = 0, at = 0; i < TENSORS; at += steps[i++].tensor.size) {
    Step &step = steps[i] = {{arena(0) + at, arena(1) + at, arena(2) + at, arena(3) + at, (100 << i % 7) + i}, arena(4) + i};
    void *arguments[] = {&step.tensor.gradient, &step.tensor.size, &step.factor};
    hipKernelNodeParams clip{};
    clip.func = reinterpret_cast<void *>(clip_factor), clip.kernelParams = arguments, clip.gridDim = 1, clip.blockDim = 256;
    hipGraphNode_t clipped;
    CHECK(hipGraphAddKernelNode(&clipped, graph, i ? &last : nullptr, i ? 1 : 0, &clip));
    with_params(step, [&](auto &params) { CHECK(hipGraphAddKernelNode(&step.node, graph, &clipped, 1, &params)); });
    last = step.node;
  }

  hipStream_t stream;
  hipGraphExec_t exec;
  CHECK(hipStreamCreate(&stream));
  double start = microseconds();
  CHECK(hipGraphInstantiateWithFlags(&exec, graph, 0));
  double instantiate = microseconds() - start;
  Enqueue replay = [&](hipStream_t on) {
    for (Step &step : steps) with_params(step, [&](auto &params) { CHECK(hipGraphExecKernelNodeSetParams(exec, step.node, &params)); });
    CHECK(hipGraphLaunch(exec, on));
  };
  auto timed = [&] {
    double start = microseconds();
    rate = 0.1f * uniform();
    replay(stream);
    CHECK(hipStreamSynchronize(stream));
    return microseconds() - start;
  };
  outcome(stream, replay);
  for (double end = microseconds() + 1e6 * setting("WARMUP_S", 3); microseconds() < end;) timed();
  std::vector<double> times(size_t(setting("REPLAYS", 41)));
  std::generate(times.begin(), times.end(), timed);
  std::sort(times.begin(), times.end());

  rate = 0.1f;
  std::vector<Bytes> got = outcome(stream, replay);
  bool same = got == outcome(stream, [&](hipStream_t s) {
    for (Step &step : steps) {
      clip_factor<<<1, 256, 0, s>>>(step.tensor.gradient, step.tensor.size, step.factor);
      update<<<blocks(step), 256, 0, s>>>(step.tensor, step.factor, rate);
    }
  });
  std::vector<T> answer(total);
  CHECK(hipMemcpy(answer.data(), weight, total * sizeof(T), hipMemcpyDeviceToHost));
  double checksum = 0;
  for (size_t i = 0; i < total; i++) checksum += std::fabs(double(answer[i])) * (1 + i % 7);
  printf("{\"workload\": \"schedule\", \"nodes\": %d, \"replay_us\": %.1f, \"instantiate_us\": %.0f, \"checksum\": %.7g, \"same_bytes\": %s}\n",
         2 * TENSORS, times[times.size() / 2], instantiate, checksum, same ? "true" : "false");
  return same ? 0 : 1;
}
