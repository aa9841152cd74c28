// Sorts samples on the device with Thrust, and adds up the squares of the smaller half.
#include <hip/hip_runtime.h>
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/functional.h>
#include <thrust/sort.h>
#include <thrust/transform_reduce.h>
#include <algorithm>
#include <cstdio>
#include <vector>

struct Square {
  __host__ __device__ long long operator()(int x) const { return (long long)x * x; }
};

int sort_and_reduce() {
  const int n = 20000;
  std::vector<int> host(n), sorted(n);
  for (int i = 0; i < n; i++) host[i] = i * 7919 % 10007 - 3000;
  thrust::device_vector<int> samples(host.begin(), host.end());
  thrust::sort(samples.begin(), samples.end());
  long long got = thrust::transform_reduce(samples.begin(), samples.begin() + n / 2, Square(), 0LL,
                                           thrust::plus<long long>());
  thrust::copy(samples.begin(), samples.end(), sorted.begin());
  std::sort(host.begin(), host.end());
  for (int i = 0; i < n; i++)
    if (sorted[i] != host[i]) return printf("element %d: expected %d, got %d\n", i, host[i], sorted[i]), 1;
  long long expected = 0;
  for (int i = 0; i < n / 2; i++) expected += Square()(host[i]);
  if (got != expected) return printf("sum: expected %lld, got %lld\n", expected, got), 1;
  return 0;
}
