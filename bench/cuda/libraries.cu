// A cuBLAS product and one-rank NCCL all-reduces, between runs of small kernels.
#include "program.h"
#include <algorithm>
#include <chrono>
#include <cublas_v2.h>
#include <nccl.h>

constexpr int SIDE = 64, N = SIDE * SIDE;

__global__ void blend(float *to, const float *from, float weight) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  to[i] = fmaf(weight, from[i] - to[i], to[i]);
}

int main() {
  cudaStream_t stream = new_stream();
  cublasHandle_t blas;
  ncclComm_t ranks;
  CHECK(cublasCreate(&blas));
  CHECK(cublasSetStream(blas, stream));
  // Without a workspace, cuBLAS may put allocation nodes in the graph.
  CHECK(cublasSetWorkspace(blas, random_buffer<float>(1 << 20), 4 << 20));
  CHECK(ncclCommInitAll(&ranks, 1, nullptr));
  float *a = random_buffer<float>(N), *b = random_buffer<float>(N), *c = random_buffer<float>(N), *weights = random_buffer<float>(N);
  auto small = [&] {
    for (int step = 0; step < 16; step++) blend<<<N / 256, 256, 0, stream>>>(step % 2 ? a : b, step % 3 ? c : weights, 0.1f);
  };
  auto work = [&] {
    float scale = 1.f / SIDE, zero = 0;
    small();
    CHECK(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, SIDE, SIDE, SIDE, &scale, a, SIDE, weights, SIDE, &zero, c, SIDE));
    small();
    CHECK(ncclAllReduce(b, c, N, ncclFloat, ncclAvg, ranks, stream));
    small();
    CHECK(ncclAllReduce(a, c, N, ncclFloat, ncclSum, ranks, stream));
    small();
  };
  work();
  cudaGraphExec_t executable = finish(capture(stream, work), true, false, true);
  std::vector<double> times;
  for (int launch = 0; launch < 10000; launch++) {
    auto start = std::chrono::steady_clock::now();
    CHECK(cudaGraphLaunch(executable, stream));
    CHECK(cudaStreamSynchronize(stream));
    times.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
    if (launch % 1000 == 0) print_hash("a", a, N), print_hash("b", b, N), scramble(a, N);
  }
  std::sort(times.end() - 1001, times.end());
  printf("time %.1f\n", times.end()[-501]);
  CHECK(cudaGraphExecDestroy(executable));
  CHECK(ncclCommDestroy(ranks));
}
