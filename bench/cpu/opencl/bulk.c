// ../../workloads/bulk.hip in OpenCL.
#include "opencl.h"

enum { SIDE = 2048 };
static const char SOURCE[] =
    "enum { SIDE = 2048 };"
    "kernel void sweep(global const float *restrict old, global float *restrict next) {"
    "  int x = get_global_id(0), y = get_global_id(1), at = y * SIDE + x;"
    "  if (x > 0 && y > 0 && x < SIDE - 1 && y < SIDE - 1)"
    "    next[at] = 0.25f * (old[at - 1] + old[at + 1] + old[at - SIDE] + old[at + SIDE]);"
    "}";
static cl_mem grid[2];

static void run(void) {
  for (int i = 0; i < 20; i++) {
    ARGUMENT(0, grid[i % 2]);
    ARGUMENT(1, grid[1 - i % 2]);
    launch(SIDE, SIDE, 32, 8);
  }
  CHECK(clFinish(queue));
}

int main(void) {
  build(SOURCE, "sweep");
  float *cells[2];
  for (int i = 0; i < 2; i++) grid[i] = buffer(cells[i] = random_floats(SIDE * SIDE, 0, 1), SIDE * SIDE);
  return measure("bulk", run, cells[0], SIDE * SIDE);
}
