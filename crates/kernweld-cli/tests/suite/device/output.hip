// printf and assert in a kernel.
#include "check.h"

__global__ void speak(int limit) {
  if (threadIdx.x == 2) printf("%d %s %5.2f %llx\n", threadIdx.x, "words", 1.5f, 1ull << 40);
  assert(threadIdx.x < limit);
}

int main() {
  speak<<<1, 4>>>(4);
  require(hipDeviceSynchronize());
  speak<<<1, 1>>>(0);
  return hipDeviceSynchronize() == hipSuccess;
}
