// ../../workloads/bulk.hip as loops.
#include "../harness.h"

enum { SIDE = 2048 };
static float *grid[2];

static void run(void) {
  for (int i = 0; i < 20; i++) {
    const float *restrict old = grid[i % 2];
    float *restrict next = grid[1 - i % 2];
#pragma omp parallel for
    for (int y = 1; y < SIDE - 1; y++)
#pragma omp simd
      for (int at = y * SIDE + 1; at < y * SIDE + SIDE - 1; at++)
        next[at] = 0.25f * (old[at - 1] + old[at + 1] + old[at - SIDE] + old[at + SIDE]);
  }
}

int main(void) {
  for (int i = 0; i < 2; i++) grid[i] = random_floats(SIDE * SIDE, 0, 1);
  return measure("bulk", run, grid[0], SIDE * SIDE);
}
