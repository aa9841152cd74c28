// CCCL from HIP source: a block's primitive, a scan whose blocks wait for each other, and a Thrust algorithm. Its headers
// take seconds to read, so two more programs share them.
#include "block_primitives.h"
#include "sort_and_reduce.h"

#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/transform_reduce.h>

#include <hipcub/block/block_reduce.hpp>

namespace cub = hipcub;

constexpr int ROWS = 5000;

__global__ void greatest(int *rows) {
  using Reduce = hipcub::BlockReduce<int, 64>;
  __shared__ Reduce::TempStorage storage;
  int most = Reduce(storage).Reduce(int(threadIdx.x * blockIdx.x), cub::Max());
  if (threadIdx.x == 0) rows[blockIdx.x] = most;
}

int main() {
  if (block_primitives() || sort_and_reduce()) return 1;
  int *rows;
  void *scratch = nullptr;
  size_t bytes = 0;
  hipMalloc(&rows, ROWS * sizeof(int));
  greatest<<<ROWS, 64>>>(rows);
  hipcub::DeviceScan::InclusiveSum(scratch, bytes, rows, rows, ROWS);
  hipMalloc(&scratch, bytes);
  hipcub::DeviceScan::InclusiveSum(scratch, bytes, rows, rows, ROWS);
  auto widen = [] __host__ __device__(int sum) { return (long)sum; };
  printf("%ld", thrust::transform_reduce(thrust::hip::par, rows, rows + ROWS, widen, 0l, thrust::plus<long>()));
}
