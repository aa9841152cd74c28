// The product of two 512 x 512 matrices, by tiles of 16 x 16 in shared memory.
#include "../workloads/workload.h"

constexpr int SIDE = 512, TILE = 16;

__global__ void multiply(const float *a, const float *b, float *c) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  int x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * TILE + x, row = blockIdx.y * TILE + y;
  float sum = 0;
  for (int first = 0; first < SIDE; first += TILE) {
    left[y][x] = a[row * SIDE + first + x];
    right[y][x] = b[(first + y) * SIDE + column];
    __syncthreads();
    for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  c[row * SIDE + column] = sum;
}

int main() {
  float *a = random_floats(SIDE * SIDE), *b = random_floats(SIDE * SIDE), *c = random_floats(SIDE * SIDE);
  return measure("matmul", [&](hipStream_t s) {
    multiply<<<dim3(SIDE / TILE, SIDE / TILE), dim3(TILE, TILE), 0, s>>>(a, b, c);
  }, c, SIDE * SIDE);
}
