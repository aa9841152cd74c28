// A random host program for the running mock driver. It repeats some calls, departs from them now and then, and prints a digest
// of all that it observes. Arguments: an image of watching.cu, and a seed.
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <random>
#include <thread>
#include <vector>

#define CHECK(call) if (CUresult status = call) exit(fprintf(stderr, "line %d: %d\n", __LINE__, status) * 0 + 2)

enum Act { Launch, LaunchEx, Copy, Fill, Graph, WORKS, Sync = WORKS, SyncElsewhere, AwaitEvent, Answer, Poll, Reallocate, NewStream,
           SameAttribute, Timing, BadGrid, ACTS };
struct Step { unsigned act, stream, to, from, scalar, vary; };
struct Buffer { CUdeviceptr address; unsigned user; CUevent used; };

constexpr unsigned BUFFERS = 4, STREAMS = 3;
std::minstd_rand dice;
CUstream streams[STREAMS];
Buffer buffers[BUFFERS];
CUfunction functions[2];
CUgraphExec executable;
CUgraphNode node;
CUdeviceptr own, flag, pinned;
CUevent timing;
unsigned long digest;

void see(unsigned value) { digest = digest * 1000003 + value; }
unsigned peek(CUdeviceptr address) { return *reinterpret_cast<volatile unsigned *>(address); }
void see_all(const Buffer &buffer) { for (int at = 0; at < 32; at += 4) see(peek(buffer.address + at)); }

// Orders the stream after the buffer's last use.
CUdeviceptr use(Buffer &buffer, unsigned stream) {
  if (buffer.user != stream) {
    CHECK(cuEventRecord(buffer.used, streams[buffer.user]));
    CHECK(cuStreamWaitEvent(streams[buffer.user = stream], buffer.used, 0));
  }
  return buffer.address;
}

CUDA_KERNEL_NODE_PARAMS node_params(void **argument) { return {functions[0], 1, 1, 1, 1, 1, 1, 0, argument}; }

void take(Step step, unsigned round) {
  if (step.vary == 0) step.scalar += round;
  if (step.vary == 1 && round % 2) std::swap(step.to, step.from);
  Buffer &to = buffers[step.to];
  CUstream stream = streams[step.stream];
  CUdeviceptr cell = step.act == Graph ? own + step.scalar % 3 * 4 : step.act < WORKS ? use(to, step.stream) + step.scalar % 7 * 4 : 0;
  void *argument = &cell;
  unsigned grid = 1 + step.scalar % 5;
  CUlaunchConfig config{grid, 1, 1, 1, 1, 1, 0, stream};
  CUDA_KERNEL_NODE_PARAMS params = node_params(&argument);
  switch (step.act) {
  case Launch: CHECK(cuLaunchKernel(functions[0], grid, 1, 1, 1, 1, 1, 0, stream, &argument, nullptr)); break;
  case LaunchEx: CHECK(cuLaunchKernelEx(&config, functions[1], &argument, nullptr)); break;
  case Copy: CHECK(cuMemcpyAsync(cell, use(buffers[step.from], step.stream), 4 + step.scalar % 2 * 4, stream)); break;
  case Fill: CHECK(cuMemsetD32Async(cell, step.scalar, 1, stream)); break;
  case Graph:
    CHECK(cuGraphExecKernelNodeSetParams(executable, node, &params));
    CHECK(cuGraphLaunch(executable, stream));
    break;
  case Sync: CHECK(cuStreamSynchronize(streams[to.user])); see_all(to); break;
  case SyncElsewhere: std::thread([&] { CHECK(cuStreamSynchronize(streams[to.user])); }).join(), see_all(to); break;
  case AwaitEvent: CHECK(cuEventRecord(to.used, streams[to.user])); CHECK(cuEventSynchronize(to.used)); see_all(to); break;
  case Answer:
    CHECK(cuMemcpyAsync(pinned + step.scalar % 2 * 4, use(to, step.stream), 4, stream));
    CHECK(cuStreamSynchronize(stream));
    see_all({pinned});
    break;
  case Poll: {
    unsigned next = peek(flag) + 1;
    CHECK(cuMemsetD32Async(flag, next, 1, streams[to.user]));
    while (peek(flag) != next) std::this_thread::yield();
    see_all(to);
    break;
  }
  case Reallocate:
    CHECK(cuMemAlloc(&cell, 32));
    CHECK(cuMemcpyAsync(cell, use(to, step.stream), 32, stream));
    CHECK(cuMemFree(to.address));
    to.address = cell;
    break;
  case NewStream:
    if (!stream) break;
    CHECK(cuEventRecord(timing, stream));
    CHECK(cuStreamDestroy(stream));
    CHECK(cuStreamCreateWithPriority(&streams[step.stream], CU_STREAM_NON_BLOCKING, 0));
    CHECK(cuStreamWaitEvent(streams[step.stream], timing, 0));
    break;
  case SameAttribute: CHECK(cuFuncSetAttribute(functions[0], CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 1 << 16)); break;
  case Timing: CHECK(cuEventRecord(timing, stream)); break;
  case BadGrid: see(cuLaunchKernel(functions[0], 0, 1, 1, 1, 1, 1, 0, stream, &argument, nullptr)); break;
  }
}

int main(int, char **arguments) {
  CUmodule module;
  CUgraph graph;
  CUgraphNode second;
  void *argument = &own;
  dice.seed(atoi(arguments[2]) * 7919 + 1);
  auto below = [](unsigned end) { return unsigned(dice() >> 8) % end; };
  CHECK(cuInit(0));
  CHECK(cuModuleLoad(&module, arguments[1]));
  for (int index : {0, 1}) CHECK(cuModuleGetFunction(&functions[index], module, index ? "scale" : "step"));
  for (int index : {1, 2}) CHECK(cuStreamCreateWithPriority(&streams[index], CU_STREAM_NON_BLOCKING, 0));
  for (CUdeviceptr *address : {&own, &flag}) CHECK(cuMemAlloc(address, 32));
  CHECK(cuMemHostAlloc(reinterpret_cast<void **>(&pinned), 32, 0));
  for (Buffer &buffer : buffers) {
    CHECK(cuMemAlloc(&buffer.address, 32));
    CHECK(cuEventCreate(&buffer.used, CU_EVENT_DISABLE_TIMING));
  }
  CUDA_KERNEL_NODE_PARAMS params = node_params(&argument);
  CHECK(cuEventCreate(&timing, 0));
  CHECK(cuGraphCreate(&graph, 0));
  CHECK(cuGraphAddKernelNode(&node, graph, nullptr, 0, &params));
  CHECK(cuGraphAddKernelNode(&second, graph, &node, 1, &params));
  CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));

  unsigned first_stream = below(STREAMS), stream_count = 1 + below(STREAMS), odds = below(2) ? 200 : 5000;
  auto random_step = [&](unsigned first_act, unsigned end, bool is_usual) {
    unsigned act = first_act + below(end - first_act), to = below(BUFFERS);
    unsigned stream = (first_stream + (act == Graph && is_usual ? 0 : below(is_usual ? stream_count : STREAMS))) % STREAMS;
    return Step{act, stream, to, (to + 1 + below(BUFFERS - 1)) % BUFFERS, below(1000), below(8)};
  };
  std::vector<Step> body;
  for (unsigned count = 6 + below(20); count--;) body.push_back(random_step(0, WORKS, true));
  body.insert(body.begin() + below(body.size()), random_step(WORKS, ACTS, true));
  body.push_back(random_step(Sync, Poll, true));
  for (unsigned round = 0; round < 3000 / body.size(); round++)
    for (Step step : body) {
      unsigned chance = below(odds);
      if (chance == 0) take(random_step(0, ACTS, false), round);
      if (chance != 1) take(step, round);
    }
  CHECK(cuCtxSynchronize());
  for (const Buffer &buffer : buffers) see_all(buffer);
  see_all({own});
  printf("%lx\n", digest);
}
