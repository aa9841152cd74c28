// The functions of kernweld.h. The behaviour behind them is tested from Rust.
#include "../hip/case.h"
#include <kernweld.h>

__global__ void mark(int *cells, int width, int height) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x < width && y < height) cells[y * width + x] = 10 * y + x;
}

__global__ void count_down(int *left) { --*left; }

/// A completed pipeline that appends 1, 2 and 3, and a queue.
struct Digits {
  Buffer log{{0}};
  kw_pipeline pipeline;
  kw_queue queue;
  Digits() {
    OK(kw_queue_create(&queue));
    OK(kw_pipeline_create(&pipeline, kw_pipeline_compute, "digits", 3));
    for (size_t index, digit = 1; digit <= 3; digit++) {
      OK(kw_pipeline_add(pipeline, &index, (void *)append, 1, 1, 0, Append(log, digit).pointers));
      EXPECT(index == digit - 1);
      OK(kw_pipeline_barrier(pipeline));
    }
    INVALID(kw_pipeline_add(pipeline, nullptr, (void *)append, 1, 1, 0, Append(log, 9).pointers));
    OK(kw_pipeline_complete(pipeline));
  }
};

static bool says(const char *words) { return std::string(kw_error_message()).find(words) != std::string::npos; }

CASE(ranges_changes_and_resets) {
  Digits digits;
  kw_execution rest = KW_EXECUTION_INIT;
  rest.offset = 1, rest.blocking = 1;
  OK(kw_queue_execute(digits.queue, digits.pipeline, nullptr));
  OK(kw_pipeline_set_arguments(digits.pipeline, 2, Append(digits.log, 7).pointers));
  OK(kw_queue_execute(digits.queue, digits.pipeline, &rest));
  EXPECT(digits.log.holds({12327}));

  Buffer cells(Ints(9, -1));
  int width = 3, height = 3;
  void *arguments[] = {&cells.address, &width, &height};
  size_t count;
  OK(kw_pipeline_reset(digits.pipeline));
  OK(kw_pipeline_add(digits.pipeline, nullptr, (void *)mark, dim3(3, 3), dim3(2, 2), 0, arguments));
  OK(kw_pipeline_get_count(digits.pipeline, &count));
  OK(kw_pipeline_complete(digits.pipeline));
  OK(kw_queue_execute(digits.queue, digits.pipeline, nullptr));
  OK(kw_pipeline_destroy(digits.pipeline));
  OK(kw_queue_destroy(digits.queue));
  EXPECT(count == 1 && cells.holds({0, 1, 2, 10, 11, 12, 20, 21, 22}));
}

CASE(fences_and_handlers) {
  Digits digits;
  Stream stream;
  kw_fence waits[2];
  struct Seen {
    kw_fence done;
    int calls;
  } seen{};
  for (kw_fence *fence : {&waits[0], &waits[1], &seen.done}) OK(kw_fence_create(fence));
  kw_execution execution = KW_EXECUTION_INIT;
  execution.wait = waits, execution.wait_count = 2, execution.signal = &seen.done, execution.signal_count = 1;
  execution.user_data = &seen;
  execution.handler = [](hipError_t status, void *data) {
    OK(status);
    OK(kw_fence_query(static_cast<Seen *>(data)->done));
    static_cast<Seen *>(data)->calls++;
  };
  OK(kw_queue_execute(digits.queue, digits.pipeline, &execution));
  OK(kw_fence_signal(waits[0]));
  GIVES(hipErrorNotReady, kw_fence_query(seen.done));
  append<<<1, 1, 0, stream>>>(digits.log, 9);
  OK(kw_fence_signal_after(waits[1], stream));
  OK(kw_fence_wait(seen.done));
  OK(kw_queue_drain(digits.queue));
  EXPECT(seen.calls == 1 && digits.log.holds({9123}));
  OK(kw_fence_reset(seen.done));
  GIVES(hipErrorNotReady, kw_fence_query(seen.done));
}

CASE(refusals) {
  Digits digits;
  kw_pipeline render;
  kw_fence gone;
  OK(kw_fence_create(&gone));
  OK(kw_fence_destroy(gone));
  OK(kw_pipeline_create(&render, kw_pipeline_render, nullptr, 1));
  GIVES(hipErrorNotSupported, kw_queue_execute(digits.queue, render, nullptr));
  INVALID(kw_pipeline_create(nullptr, kw_pipeline_compute, "", 1));
  INVALID(kw_pipeline_set_arguments(digits.pipeline, 3, Append(digits.log, 7).pointers));
  INVALID(kw_pipeline_set_arguments(digits.pipeline, 0, nullptr));
  GIVES(hipErrorInvalidConfiguration, kw_pipeline_add(render, nullptr, (void *)append, 1, 0, 0, Append(digits.log, 1).pointers));
  GIVES(hipErrorInvalidHandle, kw_queue_drain((kw_queue)digits.pipeline));

  kw_execution execution = KW_EXECUTION_INIT, zeroed{};
  INVALID(kw_queue_execute(digits.queue, digits.pipeline, &zeroed));
  execution.offset = 2, execution.count = KW_ALL - 1, execution.label = "frame 7";
  INVALID(kw_queue_execute(digits.queue, digits.pipeline, &execution));
  EXPECT(says("\"frame 7\"") && says("past the end"));
  execution.count = 1, execution.wait_count = 1;
  INVALID(kw_queue_execute(digits.queue, digits.pipeline, &execution));
  execution.wait = &gone;
  GIVES(hipErrorInvalidHandle, kw_queue_execute(digits.queue, digits.pipeline, &execution));
  execution.count = 0;
  OK(kw_queue_execute(nullptr, nullptr, &execution));
  OK(kw_queue_drain(digits.queue));
  EXPECT(digits.log.holds({0}));
  hipGetLastError();
}

CASE(if_and_while) {
  Buffer log({0}), left({3}), yes({1});
  Graph body, branch, graph, on_host;
  Stream stream;
  branch.append(log, 1);
  OK(hipStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0, hipStreamCaptureModeGlobal));
  count_down<<<1, 1, 0, stream>>>(left);
  OK(hipStreamEndCapture(stream, &body.handle));
  body.add(kw_graph_add_if, listed(hipGraphGetNodes, body.handle), left.address, branch.handle);
  hipGraphNode_t loop = graph.add(kw_graph_add_while, {graph.append(log, 5)}, left.address, body.handle);
  graph.append(log, 7, {loop});
  hipGraph_t clone;
  OK(hipGraphClone(&clone, graph));
  Exec exec(Graph{clone});
  exec.run();
  exec.run();
  EXPECT(log.holds({511757}));

  hipGraphNode_t node;
  hipHostNodeParams call{count_call, nullptr};
  on_host.add(hipGraphAddHostNode, {}, &call);
  GIVES(hipErrorNotSupported, kw_graph_add_if(&node, graph, nullptr, 0, yes, on_host));
  INVALID(kw_graph_add_while(&node, graph, nullptr, 0, nullptr, branch));
  INVALID(kw_graph_add_while(&node, graph, nullptr, 0, yes, nullptr));
}
