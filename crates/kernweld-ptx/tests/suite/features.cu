// As many of PTX's constructs as a compiler can be made to emit. It is compiled, never run.
#ifdef __clang__
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#include <__clang_cuda_builtin_vars.h>
extern "C" __device__ int vprintf(const char *, const char *);
#endif
extern "C" __device__ int printf(const char *, ...);

struct Mixed { char tag; double value; int *where; };
struct __attribute__((aligned(16))) Quad { float x, y, z, w; };

__device__ int counters[4] = {1, -2, 3};
__device__ int *second = &counters[1];
__device__ Mixed mixed = {'m', 2.5, &counters[2]};
__constant__ float weights[2][3] = {{0.5f, -1}, {3}};

__device__ __attribute__((noinline)) int twice(int x) { return 2 * x; }
__device__ __attribute__((noinline)) int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __attribute__((noinline)) Mixed bump(Mixed m, Quad q) { m.value += q.w; return m; }
__device__ int (*table[2])(int) = {twice, fibonacci};

__device__ inline unsigned spin(unsigned n) {
  asm volatile("{ .reg .pred p; .reg .v2 .u32 v; mov.u32 v.x, %0;\n"
               "again: shr.u32 v.x, v.x, 1; setp.gt.u32 p, v.x, 3; @p bra again; mov.u32 %0, v.x; }" : "+r"(n));
  return n;
}

__global__ void __launch_bounds__(256, 2) everything(Quad *quads, const double *__restrict__ in, Mixed m, int n) {
  __shared__ float tile[64];
  extern __shared__ int dynamic[];
  int local[32], i = blockIdx.x * blockDim.x + threadIdx.x;
#pragma unroll 1
  for (int k = 0; k < 32; k++) local[k] = twice(k + n) + spin(k);
  tile[i % 64] = weights[i & 1][n] * -1.5f;
  dynamic[i] = table[n & 1](local[n & 31]) + *second + spin(i);
  __syncthreads();
  Quad q = quads[i];
  switch (n) {
    case 0: q.x = tile[3]; break;
    case 1: q.y /= 3; break;
    case 2: q.z = in[i] * 1e-300; break;
    case 3: q.w = dynamic[7]; break;
    case 4: printf("%d %f\n", i, bump(m, q).value + bump(mixed, q).tag); break;
  }
  quads[i] = q;
}
