// The products that need sm_80, and a sum that saturates.
#include "../matrices.h"

using Rows = wmma::row_major;
using Columns = wmma::col_major;

__global__ void overflow(int *out) {
  wmma::fragment<wmma::matrix_a, 16, 16, 16, signed char, Rows> left;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, signed char, Columns> right;
  wmma::fragment<wmma::accumulator, 16, 16, 16, int> sum;
  wmma::fill_fragment(left, 100), wmma::fill_fragment(right, 100), wmma::fill_fragment(sum, INT_MAX - 5);
  wmma::mma_sync(sum, left, right, sum, true);
  if (threadIdx.x == 0) *out = sum.x[0];
}

int main() {
  check_product<16, 16, 16, signed char, int, Rows, Columns>();
  check_product<32, 8, 16, unsigned char, int, Columns, Columns>();
  check_product<8, 32, 16, nv_bfloat16, float, Columns, Rows>();
  check_product<16, 16, 8, float, float, Rows, Rows, wmma::precision::tf32>();
  check_product<8, 8, 4, double, double, Rows, Columns>();
  int *out, found;
  OK(cudaMalloc(&out, sizeof found));
  overflow<<<1, 32>>>(out);
  EXPECT(!cudaMemcpy(&found, out, sizeof found, cudaMemcpyDeviceToHost) && found == INT_MAX);
  puts("ok");
}
