// Device code that uses what material.cu defines. Both have private things of the same names.
#include "shared.h"

static __device__ int own = 100;
static __device__ __noinline__ int hidden() { return own; }
static __global__ void step(int *out) { *out = force(*out) + stiffness + hidden() + twice(0), tallies[1]++; }

int main() {
  int three = 3, thousand = 1000;
  cudaMemcpyToSymbol(stiffness, &three, sizeof three);
  cudaMemcpyToSymbol(own, &thousand, sizeof thousand);
  tallies[0] += FROM_FLAGS;
  if (cudaStreamAttachMemAsync(0, tallies, 0, cudaMemAttachGlobal)) return 1;
  step<<<1, 1>>>(&tallies[0]);
  step_material();
  cudaDeviceSynchronize();
  cudaMemcpyFromSymbol(&three, tallies, sizeof three, 2 * sizeof three);
  printf("%d %d %d", tallies[0], tallies[1], three);
}
