// `kernweld cc --genco kernels.hip -o kernels.ptx` makes the PTX beside this file, so that the example needs no clang.
#include <hip/hip_runtime.h>

__device__ inline unsigned point() { return blockIdx.x * blockDim.x + threadIdx.x; }

// q = A p, for the five-point Laplacian on a square.
extern "C" __global__ void apply(float *q, const float *p, unsigned side) {
  unsigned i = point(), x = i % side, y = i / side;
  float across = (x > 0 ? p[i - 1] : 0) + (x + 1 < side ? p[i + 1] : 0);
  float down = (y > 0 ? p[i - side] : 0) + (y + 1 < side ? p[i + side] : 0);
  q[i] = 4 * p[i] - across - down;
}

// One block of 256 threads, so that the sum is always taken in the same order.
extern "C" __global__ void dot(float *result, const float *a, const float *b, unsigned count) {
  __shared__ float of_warp[8];
  float sum = 0;
  for (unsigned i = threadIdx.x; i < count; i += 256) sum += a[i] * b[i];
  for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_down(sum, apart);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int warp = 1; warp < 8; warp++) sum += of_warp[warp];
  *result = sum;
}

extern "C" __global__ void descend(float *x, float *r, const float *p, const float *q, const float *rr, const float *pq) {
  unsigned i = point();
  float alpha = *rr / *pq;
  x[i] += alpha * p[i];
  r[i] -= alpha * q[i];
}

extern "C" __global__ void turn(float *p, const float *r, const float *next_rr, const float *rr) {
  unsigned i = point();
  p[i] = r[i] + *next_rr / *rr * p[i];
}

extern "C" __global__ void decide(unsigned *go_on, unsigned *steps, float *rr, const float *next_rr, float goal) {
  *rr = *next_rr;
  *go_on = ++*steps < 10000 && *next_rr > goal;
}
