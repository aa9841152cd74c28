// A program that knows only CUDA. As under nvcc, it has the runtime without including it.
#include "forgiven.h"
#include "matrices.h"

#include <cooperative_groups.h>
#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <cuda_pipeline.h>
#include <math_constants.h>

#include <string>
#include <vector>

#if !defined(__CUDACC__) || defined(__HIPCC__) || defined(__HIP_PLATFORM_AMD__)
#error this is read as HIP
#endif

using Ints = std::vector<int>;
int *words;
cudaStream_t stream;

Ints run(cudaGraphExec_t exec, Ints values) {
  OK(cudaMemcpy(words, values.data(), 4 * values.size(), cudaMemcpyHostToDevice));
  OK(cudaGraphLaunch(exec, stream));
  OK(cudaMemcpy(values.data(), words, 4 * values.size(), cudaMemcpyDeviceToHost));
  return values;
}

__global__ void append(int *word, int digit) { *word = *word * 10 + digit; }
__global__ void decide(cudaGraphConditionalHandle handle, const int *word) { cudaGraphSetConditional(handle, *word); }
__global__ void count_down(cudaGraphConditionalHandle handle, int *word) { cudaGraphSetConditional(handle, --*word > 0); }

template <class Launches> void capture_into(cudaGraph_t graph, Launches launches) {
  OK(cudaStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
  launches();
  OK(cudaStreamEndCapture(stream, &graph));
}

/// Adds a conditional node to the capture under way, and returns its bodies.
cudaGraph_t *branch(cudaGraphConditionalHandle handle, cudaGraphConditionalNodeType type, unsigned size) {
  cudaStreamCaptureStatus status;
  cudaGraph_t graph;
  cudaGraphNode_t node;
  const cudaGraphNode_t *after;
  size_t count;
  OK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &after, nullptr, &count));
  cudaGraphNodeParams params = {cudaGraphNodeTypeConditional};
  params.conditional = {handle, type, size};
  OK(cudaGraphAddNode(&node, graph, after, nullptr, count, &params));
  OK(cudaStreamUpdateCaptureDependencies(stream, &node, 1, cudaStreamSetCaptureDependencies));
  cudaGraphNodeType found;
  EXPECT(!cudaGraphNodeGetType(node, &found) && found == cudaGraphNodeTypeConditional);
  return params.conditional.phGraph_out;
}

void each_body_is_chosen_once() {
  for (auto type : {cudaGraphCondTypeIf, cudaGraphCondTypeSwitch}) {
    unsigned size = type == cudaGraphCondTypeIf ? 2 : 3;
    cudaGraph_t graph, *bodies;
    cudaGraphExec_t exec;
    cudaGraphConditionalHandle handle;
    OK(cudaGraphCreate(&graph, 0));
    capture_into(graph, [&] {
      OK(cudaGraphConditionalHandleCreate(&handle, graph));
      decide<<<1, 1, 0, stream>>>(handle, words);
      bodies = branch(handle, type, size);
      append<<<1, 1, 0, stream>>>(words + 1, 9);
    });
    for (unsigned body = 0; body < size; body++)
      capture_into(bodies[body], [&] {
        append<<<1, 1, 0, stream>>>(words + 1, body + 1);
        // That would choose a later body.
        decide<<<1, 1, 0, stream>>>(handle, words + 2);
      });
    OK(cudaGraphInstantiate(&exec, graph));
    OK(cudaGraphDestroy(graph));
    const int of_if[] = {29, 19, 19, 19}, of_switch[] = {19, 29, 39, 9};
    for (int value : {0, 1, 2, 3})
      EXPECT(run(exec, {value, 0, size == 2 ? 0 : 2})[1] == (size == 2 ? of_if : of_switch)[value]);
    OK(cudaGraphExecDestroy(exec));
  }
}

cudaGraph_t nested_loop(int digit) {
  cudaGraph_t graph, *loop, *inner;
  cudaGraphConditionalHandle again, is_wanted;
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphConditionalHandleCreate(&again, graph, 1, cudaGraphCondAssignDefault));
  capture_into(graph, [&] { loop = branch(again, cudaGraphCondTypeWhile, 1); });
  OK(cudaGraphConditionalHandleCreate(&is_wanted, *loop));
  capture_into(*loop, [&] {
    count_down<<<1, 1, 0, stream>>>(again, words);
    decide<<<1, 1, 0, stream>>>(is_wanted, words);
    inner = branch(is_wanted, cudaGraphCondTypeIf, 1);
  });
  capture_into(*inner, [&] { append<<<1, 1, 0, stream>>>(words + 1, digit); });
  return graph;
}

void loops_nest_and_start_from_their_default() {
  cudaGraphExec_t exec;
  cudaGraphExecUpdateResultInfo info;
  OK(cudaGraphInstantiate(&exec, nested_loop(7), nullptr, nullptr, 0));
  EXPECT(run(exec, {4, 0}) == Ints{0, 777} && run(exec, {2, 0}) == Ints{0, 7});
  OK(cudaGraphExecUpdate(exec, nested_loop(5), &info));
  EXPECT(run(exec, {3, 0}) == Ints{0, 55});
}

__constant__ int constants[2] = {8, 9};

void structs_have_cudas_order() {
  cudaGraph_t graph;
  cudaGraphNode_t fill, kernel, copy;
  cudaGraphExec_t exec;
  int digit = 2;
  void *arguments[] = {&words, &digit};
  cudaMemsetParams memset = {words, 0, 6, 4, 2, 1};
  cudaKernelNodeParams launch = {(void *)append, 1, 1, 0, arguments, nullptr}, found;
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddKernelNode(&kernel, graph, nullptr, 0, &launch));
  OK(cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &memset));
  OK(cudaGraphAddMemcpyNodeFromSymbol(&copy, graph, nullptr, 0, words + 2, constants, 4, 4, cudaMemcpyDefault));
  OK(cudaGraphAddDependencies(graph, &fill, &kernel, nullptr, 1));
  OK(cudaGraphInstantiate(&exec, graph, 0));
  OK(cudaGraphKernelNodeGetParams(kernel, &found));
  EXPECT(run(exec, {1, 1, 1}) == Ints{62, 6, 9} && found.func == launch.func);
  EXPECT(cudaMalloc(&arguments[0], 1ull << 60) == cudaErrorMemoryAllocation);
  EXPECT(cudaGetErrorName(cudaGetLastError()) == std::string("cudaErrorMemoryAllocation"));
}

__device__ float2 operator*(float2 a, float2 b) { return cuCmulf(a, b); }

// HIP has one of these, and CUDA has none.
__device__ float atomicMax(float *address, float value) { return atomicMax((int *)address, __float_as_int(value)); }

__global__ void __launch_bounds__(32, 2) language(int *out) {
  __shared__ volatile half shared[1];
  float4 zeros = {0};
  unsigned top = ~__ballot_sync(~0u, threadIdx.x < 30) >> 30;
  if (cooperative_groups::this_thread_block().thread_rank()) return;
  shared[0] = half(1.5f);
  out[0] = (float2{1, 2} * float2{3, 4}).x + zeros.w;
  out[1] = top + (__ffs(0) - 1 < 0);
  out[2] = __vsubss4(0x7f80'05'03, 0xff01'07'01) == 0x7f80'fe'02 && __vsadu2(0x0001'0009, 0x0004'0002) == 10;
  out[3] = __dp4a(make_char4(1, -2, 3, 4), make_char4(5, 6, 7, 8), 100) + atomicAdd_block(out + 5, 2);
  out[4] = __bfloat162int_rn(nv_bfloat16(257) * __float2bfloat16(shared[0] * 2.f)) + __ldcg(out + 5);
#ifdef __CUDA_ARCH__
  out[5] = __CUDA_ARCH__;
#endif
}

void kernels_have_cudas_language() {
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  cudaFuncAttributes attributes;
  OK(cudaGraphCreate(&graph, 0));
  capture_into(graph, [] { language<<<1, 32, 0, stream>>>(words); });
  OK(cudaGraphInstantiate(&exec, graph));
  OK(cudaFuncGetAttributes(&attributes, language));
  EXPECT(run(exec, Ints(6)) == Ints{-5, 4, 1, 146, 770, 10 * attributes.ptxVersion} && rsqrtf(4) == 0.5);
}

__global__ void __maxnreg__(64) later_additions(int *out) {
  __shared__ int4 staged[2];
  auto block = cooperative_groups::this_thread_block();
  __pipeline_memcpy_async(staged + threadIdx.x, out, 16, 4 * threadIdx.x);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  block.barrier_wait(block.barrier_arrive());
  if (cooperative_groups::this_grid().thread_index().x) return;
  bool high, low;
  out[0] = staged[0].w * 100 + staged[1].z * 10 + staged[1].w;
  out[1] = __viaddmin_s32_relu(-7, 2, 3) + __vimax3_u32(1, 9, 4) + __vimin_s16x2_relu(0xffff'0005, 0x0003'0006);
  out[2] = __vibmax_s16x2(0xffff'0004, 0x0002'0004, &high, &low) + 100 * high + 10 * low;
  out[3] = float(__nv_fp8_e4m3(half(nv_bfloat16(1000)))) + float4(__nv_fp8x4_e5m2(float4{1, 2, 11, 4})).z;
  float real = __hcmadd(half2(1, 2), half2(3, 4), half2(CUDART_ONE_FP16, 0)).x;
  out[4] = real + __half2char_rz(CUDART_INF_FP16) + CUDART_PI_F;
  atomicAdd((float2 *)(out + 6), float2{1, 2});
}

void later_additions_are_there() {
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  OK(cudaGraphCreate(&graph, 0));
  capture_into(graph, [] { later_additions<<<1, 2, 0, stream>>>(words); });
  OK(cudaGraphInstantiate(&exec, graph));
  EXPECT(run(exec, {1, 2, 3, 4, 0, 0, 0, 0}) == Ints{430, 14, 0x2'0004 + 10, 460, 126, 0, 0x3f80'0000, 0x4000'0000});
}

__global__ void extents(uint3 given, int *out) {
  dim3 copied = given, block = blockDim;
  uint3 back = block;
  *out = 100 * copied.z + 10 * back.y + uint3(gridDim).x;
}

void dim3_and_uint3_stand_for_each_other() {
  constexpr dim3 block = uint3{1, 4, 1};
  dim3 grid;
  uint3 given;
  int found;
  grid = make_uint3(2, 1, 1);
  given = dim3(1, 1, 7);
  extents<<<make_uint3(grid.x, 1, 1), block, 0, stream>>>(given, words);
  EXPECT(!cudaMemcpy(&found, words, 4, cudaMemcpyDeviceToHost) && found == 742);
}

void hints_are_checked() {
  cudaSharedMemConfig banks;
  cudaStreamAttrValue policy = {};
  int blocks, threads, access;
  char bus[16];
  OK(cudaFuncSetSharedMemConfig(append, cudaSharedMemBankSizeEightByte));
  EXPECT(!cudaDeviceGetSharedMemConfig(&banks) && banks == cudaSharedMemBankSizeFourByte);
  EXPECT(cudaDeviceSetSharedMemConfig(cudaSharedMemConfig(3)) == cudaErrorInvalidValue);
  OK(cudaFuncSetAttribute(append, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared));
  OK(cudaStreamSetAttribute(stream, cudaStreamAttributeAccessPolicyWindow, &policy));
  EXPECT(cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, 1) == cudaErrorUnsupportedLimit);
  EXPECT(cudaDeviceGetP2PAttribute(&access, cudaDevP2PAttrAccessSupported, 0, 0) == cudaErrorInvalidDevice);
  EXPECT(!cudaDeviceGetPCIBusId(bus, sizeof bus, 0) && strlen(bus) == 12);
  auto too_much_from_97 = [](int threads) { return threads > 96 ? 1 << 20 : 0; };
  OK(cudaOccupancyMaxPotentialBlockSizeVariableSMem(&blocks, &threads, append, too_much_from_97));
  EXPECT(blocks > 0 && threads > 0 && threads <= 96);
}

int main() {
  size_t heap;
  OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 32 << 20));
  EXPECT(!cudaDeviceGetLimit(&heap, cudaLimitMallocHeapSize) && heap >= 32 << 20);
  OK(cudaMalloc(&words, 64));
  OK(cudaStreamCreate(&stream));
  each_body_is_chosen_once();
  loops_nest_and_start_from_their_default();
  structs_have_cudas_order();
  kernels_have_cudas_language();
  later_additions_are_there();
  source_is_read_as_nvcc_reads_it();
  check_product<16, 16, 16, half, float, wmma::row_major, wmma::col_major>();
  check_product<32, 8, 16, half, half, wmma::col_major, wmma::row_major>();
  check_product<8, 32, 16, half, float, wmma::row_major, wmma::row_major>();
  dim3_and_uint3_stand_for_each_other();
  hints_are_checked();
  puts("ok");
}
