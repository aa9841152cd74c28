// ../../workloads/patches.hip as loops.
#include "../harness.h"

enum { SIDE = 8, CELLS = 32, PITCH = CELLS + 2, STEPS = 4 };
static float *patch[2][SIDE][SIDE];

static void exchange(float *(*old)[SIDE], int y, int x) {
  float *cells = old[y][x], *left = old[y][(x + SIDE - 1) % SIDE], *right = old[y][(x + 1) % SIDE];
  memcpy(cells + 1, old[(y + SIDE - 1) % SIDE][x] + CELLS * PITCH + 1, CELLS * sizeof(float));
  memcpy(cells + (CELLS + 1) * PITCH + 1, old[(y + 1) % SIDE][x] + PITCH + 1, CELLS * sizeof(float));
  for (int row = 1; row <= CELLS; row++) {
    cells[row * PITCH] = left[row * PITCH + CELLS];
    cells[row * PITCH + CELLS + 1] = right[row * PITCH + 1];
  }
}

static void diffuse(const float *restrict old, float *restrict next) {
  for (int row = 1; row <= CELLS; row++)
    for (int at = row * PITCH + 1; at <= row * PITCH + CELLS; at++)
      next[at] = old[at] + 0.2f * (old[at - 1] + old[at + 1] + old[at - PITCH] + old[at + PITCH] - 4 * old[at]);
}

static void run(void) {
#pragma omp parallel
  for (int step = 0; step < STEPS; step++) {
#pragma omp for
    for (int i = 0; i < SIDE * SIDE; i++) exchange(patch[step % 2], i / SIDE, i % SIDE);
#pragma omp for
    for (int i = 0; i < SIDE * SIDE; i++) diffuse(patch[step % 2][i / SIDE][i % SIDE], patch[1 - step % 2][i / SIDE][i % SIDE]);
  }
}

int main(void) {
  for (int i = 0; i < 2 * SIDE * SIDE; i++) patch[i / SIDE / SIDE][i / SIDE % SIDE][i % SIDE] = random_floats(PITCH * PITCH, 0, 1);
  return measure("patches", run, patch[0][3][5], PITCH * PITCH);
}
