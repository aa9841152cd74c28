// Finds where each row of a sparse matrix starts, with hipCUB: a block counts a row's entries, and a scan adds them up.
#include <hip/hip_runtime.h>
#include <hipcub/hipcub.hpp>
#include <cstdio>
#include <vector>
constexpr int rows = 3000, columns = 128;

__global__ void count_entries(const int *matrix, int *counts) {
  using Reduce = hipcub::BlockReduce<int, columns>;
  __shared__ Reduce::TempStorage storage;
  int count = Reduce(storage).Sum(matrix[blockIdx.x * columns + threadIdx.x] != 0 ? 1 : 0);
  if (threadIdx.x == 0) counts[blockIdx.x] = count;
}

int block_primitives() {
  std::vector<int> host(rows * columns), got(rows, -1);
  for (int i = 0; i < rows * columns; i++) host[i] = i % 1009 % 7 < 2 ? i : 0;
  int *matrix, *counts, *starts;
  hipMalloc(&matrix, host.size() * sizeof(int));
  hipMalloc(&counts, rows * sizeof(int));
  hipMalloc(&starts, rows * sizeof(int));
  hipMemcpy(matrix, host.data(), host.size() * sizeof(int), hipMemcpyHostToDevice);
  count_entries<<<rows, columns>>>(matrix, counts);
  void *scratch = nullptr;
  size_t bytes = 0;
  hipcub::DeviceScan::ExclusiveSum(scratch, bytes, counts, starts, rows);
  hipMalloc(&scratch, bytes);
  hipcub::DeviceScan::ExclusiveSum(scratch, bytes, counts, starts, rows);
  hipMemcpy(got.data(), starts, rows * sizeof(int), hipMemcpyDeviceToHost);
  for (int row = 0, expected = 0; row < rows; row++) {
    if (got[row] != expected) return printf("row %d: expected %d, got %d\n", row, expected, got[row]), 1;
    for (int column = 0; column < columns; column++) expected += host[row * columns + column] != 0;
  }
  return 0;
}
