// Repeats plain launches, and then does each thing that could show them to have been held back.
#include "program.h"
#include <chrono>
#include <cstring>
#include <thread>
#include <unistd.h>

constexpr unsigned N = 1024, STEPS = 400;

__global__ void mix(unsigned *to, const unsigned *from, unsigned shift) {
  unsigned lane = blockIdx.x * blockDim.x + threadIdx.x;
  to[lane] = to[lane] * 3 + from[(lane + shift) % N] + 1;
}

__global__ void count(volatile unsigned *word) { *word = *word + 1; }

double seconds() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

struct Loop {
  cudaStream_t stream;
  unsigned *a = random_buffer<unsigned>(N), *b = random_buffer<unsigned>(N);

  explicit Loop(cudaStream_t on = new_stream()) : stream(on) {}
  void launch(unsigned index) const { mix<<<4, 256, 0, stream>>>(index % 2 ? a : b, index % 2 ? b : a, index * 50); }
  void launches(unsigned from = 0, unsigned to = 24) const { for (; from < to; from++) launch(from); }
  void wait() const { CHECK(cudaStreamSynchronize(stream)); }

  void run(const char *name, const std::function<void(unsigned)> &step) const {
    double start = 0;
    for (unsigned number = 0; number < STEPS; number++) {
      if (number == 60) usleep(300000);
      if (number == STEPS - 100) start = seconds();
      step(number);
    }
    wait();
    fprintf(stderr, "%s: %.1f us a step\n", name, (seconds() - start) * 1e4);
    print_hash(name, a, N), print_hash(name, b, N);
  }
};

// Now and then, something happens part way through a round that is being held.
void interrupted(const char *name, const std::function<void(const Loop &)> &interruption) {
  Loop it;
  it.run(name, [&](unsigned number) {
    it.launches(0, 12);
    if (number % 50 == 49) interruption(it);
    it.launches(12, 24), it.wait();
  });
}

int main() {
  for (cudaStream_t stream : {new_stream(), cudaStreamLegacy, cudaStreamPerThread}) {
    Loop it(stream);
    it.run("the same", [&](unsigned) { it.launches(), it.wait(); });
  }
  Loop it;
  it.run("with a time", [&](unsigned number) { it.launches(), it.launch(number + 24), it.launches(2, 20), it.wait(); });
  it.run("never waiting", [&](unsigned) { for (int round = 0; round < 30; round++) it.launches(0, 4); });
  it.run("with copies and fills", [&](unsigned) {
    it.launches();
    CHECK(cudaMemsetAsync(it.a + 3, 7, 41, it.stream));
    CHECK(cudaMemcpyAsync(it.a + 100, it.b, 200, cudaMemcpyDefault, it.stream));
    CHECK(cudaMemcpy2DAsync(it.b + 1, 128, it.a + 2, 64, 20, 9, cudaMemcpyDeviceToDevice, it.stream));
    CHECK(cudaMemset2DAsync(it.b + 512, 64, 9, 12, 5, it.stream));
    it.launches(), it.wait();
  });
  unsigned word = 0;
  it.run("from pageable memory", [&](unsigned number) {
    word = number, it.launches();
    CHECK(cudaMemcpyAsync(it.a, &word, 4, cudaMemcpyDefault, it.stream));
    word = 0, it.launches(1, 9), it.wait();
  });

  interrupted("a departure", [](const Loop &it) { it.launch(77); });
  interrupted("a copy to the host", [](const Loop &it) { print_hash("part way", it.a, 8); });
  interrupted("the default stream", [](const Loop &it) { mix<<<4, 256>>>(it.a, it.b, 5); });
  interrupted("another thread", [](const Loop &it) { std::thread([&] { print_hash("part way", it.b, 8); }).join(); });
  interrupted("a free", [](const Loop &) { CHECK(cudaFree(random_buffer<unsigned>(N))); });
  interrupted("a refused launch", [](const Loop &it) {
    mix<<<4, 2048, 0, it.stream>>>(it.a, it.b, 0);
    printf("status %d\n", cudaGetLastError());
  });
  interrupted("a capture", [](const Loop &it) {
    size_t nodes;
    CHECK(cudaGraphGetNodes(capture(it.stream, [&] { it.launches(12, 24); }), nullptr, &nodes));
    printf("%zu nodes\n", nodes);
  });

  volatile unsigned *counted;
  CHECK(cudaMallocHost(const_cast<unsigned **>(&counted), 4));
  *counted = 0;
  it.run("a host that polls", [&](unsigned number) {
    it.launches(0, 6), count<<<1, 1, 0, it.stream>>>(counted);
    for (double start = seconds(); number % 50 == 49 && *counted <= number;) CHECK(seconds() > start + 5);
    it.launches(6, 12), it.wait();
  });

  it.run("before a fault", [&](unsigned) { it.launches(3, 20), it.wait(); });
  mix<<<1, 1, 0, it.stream>>>(nullptr, nullptr, 0);
  printf("after a fault: %d", cudaStreamSynchronize(it.stream));
  it.launch(3);
  printf(" %d\n", cudaGetLastError());
}
