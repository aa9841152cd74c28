// restless [MILLIONS]  Launches that never repeat. It prints the median µs of one, and by how much its memory grew after
// the first tenth of them.
#include "program.h"
#include <algorithm>
#include <chrono>
#include <sys/resource.h>

constexpr unsigned WORDS = 256, BATCH = 1000;

template <unsigned FACTOR> __global__ void scale(unsigned *words, unsigned add) {
  words[threadIdx.x] = FACTOR * words[threadIdx.x] + add;
}

static long peak_kib() {
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

int main(int count, char **arguments) {
  void (*kernels[])(unsigned *, unsigned) = {scale<3>, scale<5>, scale<7>, scale<9>, scale<11>};
  unsigned *words = random_buffer<unsigned>(WORDS);
  cudaStream_t stream = new_stream();
  std::vector<double> times(std::max(1., (count > 1 ? atof(arguments[1]) : 0.3) * 1e6 / BATCH));
  long settled_kib = 0;
  for (size_t batch = 0; batch < times.size(); batch++) {
    if (batch == times.size() / 10) settled_kib = peak_kib();
    auto start = std::chrono::steady_clock::now();
    for (unsigned i = 0; i < BATCH; i++) kernels[next_random() % 5]<<<1, 32 << next_random() % 4, 0, stream>>>(words, i);
    CHECK(cudaStreamSynchronize(stream));
    times[batch] = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / BATCH;
  }
  fprintf(stderr, "memory grew by %ld KiB\n", peak_kib() - settled_kib);
  print_hash("words", words, WORDS);
  std::sort(times.begin(), times.end());
  printf("time %.3f\n", times[times.size() / 2]);
}
