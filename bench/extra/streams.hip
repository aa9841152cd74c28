// Four streams, forked and joined by events, each of which uploads a pinned batch, filters it 24 times and downloads it.
#include "workload.h"

constexpr int STREAMS = 4, N = 16384, TAPS = 9, FILTERS = 12;

__constant__ float taps[TAPS] = {0.02f, 0.06f, 0.12f, 0.19f, 0.22f, 0.19f, 0.12f, 0.06f, 0.02f};

__global__ void convolve(const float *in, float *out) {
  int i = thread_index();
  float sum = 0;
  for (int k = 0; k < TAPS; k++) sum += taps[k] * in[min(max(i + k - TAPS / 2, 0), N - 1)];
  out[i] = sum;
}

__global__ void compress(const float *in, float *out) { out[thread_index()] = in[thread_index()] / (0.6f + fabsf(in[thread_index()])); }

int main() {
  float *host, *data = random_floats(STREAMS * N), *scratch = random_floats(STREAMS * N);
  CHECK(hipHostMalloc(reinterpret_cast<void **>(&host), 2 * STREAMS * N * 4));
  std::generate_n(host, STREAMS * N, uniform);
  hipStream_t sides[STREAMS];
  hipEvent_t forked, joined[STREAMS];
  CHECK(hipEventCreate(&forked));
  for (int k = 0; k < STREAMS; k++) {
    CHECK(hipStreamCreate(&sides[k]));
    CHECK(hipEventCreate(&joined[k]));
  }
  return measure("streams", [&](hipStream_t s) {
    CHECK(hipEventRecord(forked, s));
    for (int k = 0; k < STREAMS; k++) {
      CHECK(hipStreamWaitEvent(sides[k], forked, 0));
      CHECK(hipMemcpyAsync(data + k * N, host + k * N, N * 4, hipMemcpyHostToDevice, sides[k]));
      for (int filter = 0; filter < FILTERS; filter++) {
        convolve<<<N / 256, 256, 0, sides[k]>>>(data + k * N, scratch + k * N);
        compress<<<N / 256, 256, 0, sides[k]>>>(scratch + k * N, data + k * N);
      }
      CHECK(hipMemcpyAsync(host + (STREAMS + k) * N, data + k * N, N * 4, hipMemcpyDeviceToHost, sides[k]));
      CHECK(hipEventRecord(joined[k], sides[k]));
      CHECK(hipStreamWaitEvent(s, joined[k], 0));
    }
  }, data, STREAMS * N);
}
