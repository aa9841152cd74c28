// `kernweld cc --genco kernels.hip -o kernels.ptx` makes the PTX beside this file, so that the example needs no clang.
#include <hip/hip_runtime.h>

extern "C" __global__ void mix(unsigned *to, const unsigned *left, const unsigned *right, unsigned salt) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  to[i] = left[i] * 3 + (right[i] ^ salt);
}
