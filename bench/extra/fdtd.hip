// 400 steps of a wave on a line of 2,000 cells, with a source and a probe: every step has other arguments.
#include "workload.h"

constexpr int CELLS = 2000, STEPS = 400;

__global__ void magnetic(const float *e, float *h, int cells) {
  int i = thread_index();
  if (i < cells - 1) h[i] += 0.5f * (e[i + 1] - e[i]);
}

__global__ void electric(float *e, const float *h, const float *permittivity, int cells) {
  int i = thread_index();
  if (i > 0 && i < cells) e[i] += 0.5f * (h[i] - h[i - 1]) / permittivity[i];
}

__global__ void excite(float *cell, float time) { *cell += expf(-(time - 30) * (time - 30) / 100); }

int main() {
  float *e = random_floats(CELLS, 0, 0), *h = random_floats(CELLS, 0, 0);
  float *permittivity = random_floats(CELLS, 1, 1.2f), *trace = random_floats(STEPS);
  return measure("fdtd", [&](hipStream_t s) {
    for (int step = 0; step < STEPS; step++) {
      magnetic<<<blocks_for(CELLS), 256, 0, s>>>(e, h, CELLS);
      electric<<<blocks_for(CELLS), 256, 0, s>>>(e, h, permittivity, CELLS);
      excite<<<1, 1, 0, s>>>(e + CELLS / 2, step);
      CHECK(hipMemcpyAsync(trace + step, e + CELLS / 2 + 50, 4, hipMemcpyDeviceToDevice, s));
    }
  }, trace, STEPS);
}
