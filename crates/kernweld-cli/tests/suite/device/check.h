// Runs a function on the device for each index, and compares each result with the host's.
#pragma once
#include <hip/hip_runtime.h>

#include <cstdio>
#include <vector>

inline int failures = 0, checks = 0;

inline void require(hipError_t status) {
  if (status == hipSuccess) return;
  fprintf(stderr, "%s\n", hipGetErrorString(status));
  exit(2);
}

template <class T> T *to_device(const std::vector<T> &values) {
  T *copy;
  require(hipMalloc(&copy, values.size() * sizeof(T)));
  require(hipMemcpy(copy, values.data(), values.size() * sizeof(T), hipMemcpyHostToDevice));
  return copy;
}

template <class T> std::vector<T> to_host(const T *values, size_t count) {
  std::vector<T> copy(count);
  require(hipMemcpy(copy.data(), values, count * sizeof(T), hipMemcpyDeviceToHost));
  return copy;
}

template <class T, class F> __global__ void tabulate(T *out, F function) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = function(i);
}

constexpr int BLOCK = 64, COUNT = 4 * BLOCK;

template <class T, class F> std::vector<T> on_device(F function, int count = COUNT) {
  T *out = to_device(std::vector<T>(count));
  hipLaunchKernelGGL(HIP_KERNEL_NAME(tabulate<T, F>), count / BLOCK, BLOCK, 0, 0, out, function);
  require(hipGetLastError());
  std::vector<T> results = to_host(out, count);
  require(hipFree(out));
  return results;
}

template <class T, class F> void compare(const char *name, const std::vector<T> &found, F wanted) {
  checks++;
  for (int i = 0; i < int(found.size()); i++) {
    if (found[i] == T(wanted(i))) continue;
    fprintf(stderr, "%s at %d: %.21Lg, not %.21Lg\n", name, i, (long double)found[i], (long double)T(wanted(i)));
    failures++;
    return;
  }
}

// Well-mixed bits, which start with 0.
__host__ __device__ inline unsigned long long bits(unsigned long long i) {
  i *= 0x9e3779b97f4a7c15;
  return (i ^ i >> 29) * 0xbf58476d1ce4e5b9;
}

// Both expressions see the index i, and the same x, y (32 bits) and X, Y (64 bits).
#define OF_INDEX(expression)                                                                                           \
  (int i) {                                                                                                            \
    [[maybe_unused]] unsigned long long X = bits(i), Y = bits(i + COUNT);                                              \
    [[maybe_unused]] unsigned x = unsigned(X >> 32) >> i % 32, y = Y >> 32;                                            \
    return expression;                                                                                                 \
  }
#define SAME(T, device, host) compare(#device, on_device<T>([=] __device__ OF_INDEX(device)), [&] OF_INDEX(host))

inline int finish() {
  printf("%d checks\n", checks);
  return failures != 0;
}
