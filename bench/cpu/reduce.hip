// The sum of 4,194,304 floats, by a tree in each block's shared memory, in three passes.
#include "../workloads/workload.h"

constexpr int COUNT = 1 << 22;

__global__ void reduce(const float *values, float *sums, int count) {
  int i = thread_index();
  float sum = block_sum(i < count ? values[i] : 0);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

int main() {
  float *level[4];
  for (int i = 0, count = COUNT; i < 4; i++, count = blocks_for(count)) level[i] = random_floats(count);
  return measure("reduce", [&](hipStream_t s) {
    for (int i = 0, count = COUNT; i < 3; i++, count = blocks_for(count)) reduce<<<blocks_for(count), 256, 0, s>>>(level[i], level[i + 1], count);
  }, level[3], 1);
}
