// Loops with no graph, which `kernweld run` holds back. Each prints all that it can observe.
#include "program.h"
#include <chrono>
#include <thread>

constexpr unsigned WORDS = 4096, BLOCK = 128, ROUNDS = 600, STEPS = 12;

__global__ void blend(unsigned *to, const unsigned *from, unsigned count, unsigned add) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) to[i] = 3 * from[i] + from[(i + 1) % count] + add;
}

__global__ void announce(volatile unsigned *flag, const unsigned *words, unsigned round) {
  flag[1] = words[7];
  __threadfence_system();
  flag[0] = round;
}

__global__ void linger(long long ticks) {
  for (long long start = clock64(); clock64() - start < ticks;) {}
}

struct Pair {
  unsigned *now = random_buffer<unsigned>(WORDS), *next = random_buffer<unsigned>(WORDS);

  void step(cudaStream_t stream, unsigned add, unsigned count = WORDS) {
    blend<<<(count + BLOCK - 1) / BLOCK, BLOCK, 0, stream>>>(next, now, count, add);
    std::swap(now, next);
  }
  void steps(cudaStream_t stream, unsigned add) {
    for (unsigned i = 0; i < STEPS; i++) step(stream, add + i);
  }
};

static void swapped_buffers_and_a_time() {
  Pair pair;
  for (unsigned time = 0; time < 100001; time++) pair.step(0, time);
  print_hash("swapped", pair.now, WORDS);
}

static void a_shrinking_grid() {
  Pair pair;
  for (unsigned round = 0; round < ROUNDS; round++) {
    for (unsigned i = 0; i < STEPS; i++) pair.step(0, i, WORDS - 5 * round);
    CHECK(cudaDeviceSynchronize());
  }
  print_hash("shrinking", pair.now, WORDS);
}

static void streams_and_events() {
  Pair left, right;
  cudaStream_t one = new_stream(), other = new_stream();
  cudaEvent_t there, back;
  CHECK(cudaEventCreateWithFlags(&there, cudaEventDisableTiming));
  CHECK(cudaEventCreateWithFlags(&back, cudaEventDisableTiming));
  for (unsigned round = 0; round < ROUNDS; round++) {
    left.steps(one, round);
    CHECK(cudaEventRecord(there, one));
    right.steps(other, 1);
    CHECK(cudaStreamWaitEvent(other, there));
    CHECK(cudaMemcpyAsync(right.now + round, left.now, 256, cudaMemcpyDeviceToDevice, other));
    CHECK(cudaMemsetAsync(left.now + 2 * round, round, 64, other));
    CHECK(cudaEventRecord(back, other));
    CHECK(cudaStreamWaitEvent(one, back));
    CHECK(cudaEventSynchronize(back));
  }
  print_hash("left", left.now, WORDS);
  print_hash("right", right.now, WORDS);
}

static void a_graph_among_launches() {
  Pair pair;
  cudaStream_t stream = new_stream();
  cudaGraphExec_t executable;
  CHECK(cudaGraphInstantiate(&executable, capture(stream, [&] { pair.steps(stream, 5); })));
  for (unsigned round = 0; round < ROUNDS; round++) {
    pair.steps(stream, round);
    CHECK(cudaGraphLaunch(executable, stream));
    pair.steps(stream, 2);
    CHECK(cudaStreamSynchronize(stream));
  }
  print_hash("with a graph", pair.now, WORDS);
}

// The host makes no call while it waits, and now and then it does so half way through a round.
static void a_host_that_polls() {
  Pair pair;
  volatile unsigned *flag;
  CHECK(cudaHostAlloc((void **)&flag, 8, cudaHostAllocMapped));
  unsigned sum = flag[0] = 0, ticket = 0;
  for (unsigned round = 0; round < ROUNDS; round++) {
    for (unsigned half = 0; half < 2; half++) {
      pair.steps(0, half);
      announce<<<1, 1>>>(flag, pair.now, ++ticket);
      if (half == 0 && round % 50 != 49) continue;
      while (flag[0] != ticket) {}
      sum = 31 * sum + flag[1];
    }
    CHECK(cudaDeviceSynchronize());
  }
  printf("polled: %08x\n", sum);
}

static void departures() {
  Pair pair;
  unsigned sum = 0;
  for (unsigned round = 0; round < ROUNDS; round++) {
    for (unsigned i = 0; i < STEPS; i++) {
      pair.step(0, i);
      unsigned word = 0, lot = next_random() % 400;
      if (lot == 0) CHECK(cudaMemcpy(&word, pair.now, 4, cudaMemcpyDeviceToHost));
      if (lot == 1) std::thread([&] { CHECK(cudaMemcpy(&word, pair.now, 4, cudaMemcpyDeviceToHost)); }).join();
      if (lot == 2) blend<<<1, 2048>>>(pair.next, pair.now, WORDS, i);
      if (lot == 3) blend<<<0, BLOCK>>>(pair.next, pair.now, WORDS, i);
      if (lot == 4) {
        CHECK(cudaFree(pair.next));
        CHECK(cudaMalloc(&pair.next, 4 * WORDS));
      }
      sum = 31 * sum + word + cudaGetLastError();
    }
    CHECK(cudaDeviceSynchronize());
  }
  printf("departures: %08x\n", sum);
}

static void timing_events() {
  Pair pair;
  cudaEvent_t start, end;
  CHECK(cudaEventCreate(&start));
  CHECK(cudaEventCreate(&end));
  float least_ms = 1e9, ms;
  for (unsigned round = 0; round < ROUNDS; round++) {
    CHECK(cudaEventRecord(start));
    pair.steps(0, 1);
    linger<<<1, 1>>>(300000);
    CHECK(cudaEventRecord(end));
    CHECK(cudaEventSynchronize(end));
    CHECK(cudaEventElapsedTime(&ms, start, end));
    least_ms = std::min(least_ms, ms);
  }
  printf("the events span the work: %d\n", least_ms > 0.1);
}

int main() {
  swapped_buffers_and_a_time();
  a_shrinking_grid();
  streams_and_events();
  a_graph_among_launches();
  a_host_that_polls();
  departures();
  timing_events();
}
