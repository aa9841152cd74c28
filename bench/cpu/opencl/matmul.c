// ../matmul.hip in OpenCL.
#include "opencl.h"

enum { SIDE = 512, TILE = 16 };
static const char SOURCE[] =
    "enum { SIDE = 512, TILE = 16 };"
    "kernel void multiply(global const float *a, global const float *b, global float *c) {"
    "  local float left[TILE][TILE], right[TILE][TILE];"
    "  int x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);"
    "  float sum = 0;"
    "  for (int first = 0; first < SIDE; first += TILE) {"
    "    left[y][x] = a[row * SIDE + first + x];"
    "    right[y][x] = b[(first + y) * SIDE + column];"
    "    barrier(CLK_LOCAL_MEM_FENCE);"
    "    for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];"
    "    barrier(CLK_LOCAL_MEM_FENCE);"
    "  }"
    "  c[row * SIDE + column] = sum;"
    "}";

static void run(void) {
  launch(SIDE, SIDE, TILE, TILE);
  CHECK(clFinish(queue));
}

int main(void) {
  build(SOURCE, "multiply");
  float *last;
  for (int i = 0; i < 3; i++) {
    cl_mem matrix = buffer(last = random_floats(SIDE * SIDE, 0, 1), SIDE * SIDE);
    ARGUMENT(i, matrix);
  }
  return measure("matmul", run, last, SIDE * SIDE);
}
