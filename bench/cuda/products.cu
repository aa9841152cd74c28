// Products of cuBLAS and cuBLASLt that are split along K, and so pass their sums through a workspace. Pairs that have nothing
// else in common share one: the handle's own, or the caller's, which the program's kernels use between products.
#include "program.h"
#include <cublasLt.h>
#include <cublas_v2.h>

constexpr int M = 64, K = 16384, CELLS = M * M, ROUNDS = 4, LAUNCHES = 300;
constexpr size_t WORKSPACE_BYTES = 8 << 20;

__global__ void stir(float *cells) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  cells[i] = cells[i] < 1.4f ? cells[i] + 0.01f : 0.5f;
}

__global__ void add(float *to, const float *from, float share) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  to[i] = to[i] * share + from[i];
}

struct Operands {
  float *a = random_buffer<float>(M * K), *b = random_buffer<float>(M * K), *c = random_buffer<float>(CELLS);
  float *bias = random_buffer<float>(CELLS), *sum = random_buffer<float>(CELLS);
};

static void run(const char *name, cudaStream_t stream, float *workspace, const std::function<void(Operands &)> &multiply) {
  Operands pair[2];
  multiply(pair[0]);
  cudaGraph_t graph = capture(stream, [&] {
    for (int round = 0; round < ROUNDS; round++)
      for (Operands &it : pair) {
        stir<<<CELLS / 256, 256, 0, stream>>>(it.a);
        stir<<<CELLS / 256, 256, 0, stream>>>(it.bias);
        multiply(it);
        add<<<CELLS / 256, 256, 0, stream>>>(it.sum, it.c, 0.5f);
        if (!workspace || round % 2) continue;
        CHECK(cudaMemcpyAsync(workspace, it.bias, CELLS * sizeof(float), cudaMemcpyDeviceToDevice, stream));
        add<<<CELLS / 256, 256, 0, stream>>>(it.sum, workspace, 1);
      }
  });
  cudaGraphExec_t executable = finish(graph, true);
  for (int launch = 0; launch < LAUNCHES; launch++) {
    CHECK(cudaGraphLaunch(executable, stream));
    if (launch % 50 == 49) print_hash(name, pair[launch / 50 % 2].sum, CELLS);
  }
}

int main() {
  cudaStream_t stream = new_stream();
  float *workspace = random_buffer<float>(WORKSPACE_BYTES / sizeof(float)), one = 1, zero = 0;
  cublasHandle_t handle;
  CHECK(cublasCreate(&handle));
  CHECK(cublasSetStream(handle, stream));
  auto plain = [&](Operands &it) {
    CHECK(cublasSgemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, M, M, K, &one, it.a, K, it.b, K, &zero, it.c, M));
  };
  run("the handle's workspace", stream, nullptr, plain);
  CHECK(cublasSetWorkspace(handle, workspace, WORKSPACE_BYTES));
  run("the caller's workspace", stream, workspace, plain);

  cublasLtHandle_t light;
  cublasLtMatmulDesc_t product;
  cublasLtMatrixLayout_t tall, square;
  cublasOperation_t turned = CUBLAS_OP_T;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_BIAS;
  CHECK(cublasLtCreate(&light));
  CHECK(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  CHECK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSA, &turned, sizeof turned));
  CHECK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue));
  CHECK(cublasLtMatrixLayoutCreate(&tall, CUDA_R_32F, K, M, K));
  CHECK(cublasLtMatrixLayoutCreate(&square, CUDA_R_32F, M, M, M));
  run("a described product with a bias", stream, workspace, [&](Operands &it) {
    CHECK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &it.bias, sizeof it.bias));
    CHECK(cublasLtMatmul(light, product, &one, it.a, tall, it.b, tall, &zero, it.c, square, it.c, square, nullptr, workspace,
                         WORKSPACE_BYTES, stream));
  });
}
