// ../reduce.hip in OpenCL.
#include "opencl.h"

enum { COUNT = 1 << 22 };
static const char SOURCE[] =
    "kernel void reduce(global const float *values, global float *sums, int count) {"
    "  local float partial[256];"
    "  int i = get_global_id(0), t = get_local_id(0);"
    "  partial[t] = i < count ? values[i] : 0;"
    "  barrier(CLK_LOCAL_MEM_FENCE);"
    "  for (int span = 128; span > 0; span /= 2) {"
    "    if (t < span) partial[t] += partial[t + span];"
    "    barrier(CLK_LOCAL_MEM_FENCE);"
    "  }"
    "  if (t == 0) sums[get_group_id(0)] = partial[0];"
    "}";
static cl_mem level[4];

static int blocks_for(int threads) { return (threads + 255) / 256; }

static void run(void) {
  for (int i = 0, count = COUNT; i < 3; i++, count = blocks_for(count)) {
    ARGUMENT(0, level[i]);
    ARGUMENT(1, level[i + 1]);
    ARGUMENT(2, count);
    launch(256 * blocks_for(count), 1, 256, 1);
  }
  CHECK(clFinish(queue));
}

int main(void) {
  build(SOURCE, "reduce");
  float *last;
  for (int i = 0, count = COUNT; i < 4; i++, count = blocks_for(count)) level[i] = buffer(last = random_floats(count, 0, 1), count);
  return measure("reduce", run, last, 1);
}
