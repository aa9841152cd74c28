// Uses the corners of CUDA's graph API, each between runs of small kernels that can be fused.
#include "program.h"
#include <cooperative_groups.h>
#include <cuda.h>
#include <string>
#include <unistd.h>

constexpr unsigned N = 1024;
cudaStream_t stream;
__device__ unsigned total[N];
__constant__ unsigned factor;

__device__ unsigned lane() { return blockIdx.x * blockDim.x + threadIdx.x; }

// The PTX of another architecture would give other values.
__global__ void mix(unsigned *to, const unsigned *from, unsigned shift) {
#ifdef __CUDA_ARCH__
  to[lane()] = to[lane()] * 3 + from[(lane() + shift) % N] + __CUDA_ARCH__;
#endif
}

__global__ void use_variables(unsigned *values) { values[lane()] += total[lane()] += values[lane()] * factor; }

__global__ void whole_grid(unsigned *values) {
  unsigned theirs = values[N - 1 - lane()];
  cooperative_groups::this_grid().sync();
  values[lane()] += theirs * 5;
}

__global__ void in_cluster(unsigned *values) {
#if __CUDA_ARCH__ >= 900
  values[lane()] += cooperative_groups::this_cluster().block_rank();
#endif
}

__global__ void after_waiting(unsigned *to, const unsigned *from) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
#endif
  to[lane()] ^= from[N - 1 - lane()];
}

__global__ void sample(unsigned *to, cudaTextureObject_t texture) { to[lane()] += tex1Dfetch<unsigned>(texture, N - 1 - lane()); }
__global__ void follow(unsigned *const *table) { table[0][lane()] += table[1][N - 1 - lane()]; }
__global__ void decide(cudaGraphConditionalHandle handle, const unsigned *values) { cudaGraphSetConditional(handle, values[0] & 1); }

struct Pair {
  unsigned *a = random_buffer<unsigned>(N), *b = random_buffer<unsigned>(N);

  void steps() const {
    for (unsigned step = 0; step < 6; step++) mix<<<4, 256, 0, stream>>>(step % 2 ? a : b, step % 2 ? b : a, step * 100);
  }

  cudaGraph_t around(const std::function<void()> &middle) const {
    return capture(stream, [&] { steps(), middle(), steps(); });
  }

  // For long enough that plans are compiled, loaded and timed.
  void run(const char *name, cudaGraphExec_t executable, const std::function<void(int)> &between = [](int) {}) const {
    for (int launch = 0; launch < 200; launch++) {
      CHECK(cudaGraphLaunch(executable, stream));
      between(launch);
      if (launch < 10) usleep(10000);
    }
    CHECK(cudaGraphExecDestroy(executable));
    print_hash(name, a, N), print_hash(name, b, N);
  }
};

template <class... Param, class... Arg> void launch_with(cudaLaunchAttribute attribute, void (*kernel)(Param...), Arg... args) {
  cudaLaunchConfig_t config{4, 256, 0, stream, &attribute, 1};
  CHECK(cudaLaunchKernelEx(&config, kernel, args...));
}

void variables() {
  Pair pair;
  auto middle = [&] { use_variables<<<4, 256, 0, stream>>>(pair.a); };
  pair.run("variables", finish(pair.around(middle), true), [&](int launch) {
    CHECK(cudaMemcpyToSymbolAsync(factor, &launch, 4, 0, cudaMemcpyHostToDevice, stream));
    middle();
  });
}

void special_launches(bool cooperates) {
  Pair pair;
  cudaResourceDesc resource{cudaResourceTypeLinear};
  resource.res.linear = {pair.b, cudaCreateChannelDesc<unsigned>(), 4 * N};
  cudaTextureDesc description{};
  cudaTextureObject_t texture;
  CHECK(cudaCreateTextureObject(&texture, &resource, &description, nullptr));
  unsigned **table;
  CHECK(cudaMalloc(&table, sizeof pair));
  CHECK(cudaMemcpy(table, &pair, sizeof pair, cudaMemcpyHostToDevice));
  cudaLaunchAttribute cooperative{cudaLaunchAttributeCooperative}, cluster{cudaLaunchAttributeClusterDimension},
      early{cudaLaunchAttributeProgrammaticStreamSerialization};
  cooperative.val.cooperative = early.val.programmaticStreamSerializationAllowed = 1, cluster.val.clusterDim = {2, 1, 1};
  cudaGraph_t graph = pair.around([&] {
    if (cooperates) launch_with(cooperative, whole_grid, pair.a), pair.steps();
    launch_with(cluster, in_cluster, pair.b), pair.steps();
    launch_with(early, after_waiting, pair.b, pair.a), launch_with(early, after_waiting, pair.a, pair.b), pair.steps();
    sample<<<4, 256, 0, stream>>>(pair.a, texture), pair.steps();
    follow<<<4, 256, 0, stream>>>(table);
  });
  pair.run("special launches", finish(graph, true, false, cooperates));
}

void host_and_events(bool calls_host) {
  Pair pair;
  unsigned *pinned, *seen = random_buffer<unsigned>(N), *snapshot = random_buffer<unsigned>(N);
  cudaEvent_t event;
  CHECK(cudaMallocHost(&pinned, 4 * N));
  CHECK(cudaEventCreate(&event));
  cudaGraph_t graph = pair.around([&] {
    CHECK(cudaMemcpyAsync(pinned, pair.a, 4 * N, cudaMemcpyDefault, stream));
    if (calls_host) CHECK(cudaLaunchHostFunc(stream, [](void *values) { static_cast<unsigned *>(values)[7] *= 11; }, pinned));
    CHECK(cudaMemcpyAsync(pair.b, pinned, 4 * N, cudaMemcpyDefault, stream));
    CHECK(cudaMemcpyAsync(snapshot, pair.b, 4 * N, cudaMemcpyDefault, stream));
    CHECK(cudaMemsetAsync(pair.a + 5, 3, 40, stream));
    CHECK(cudaEventRecordWithFlags(event, stream, cudaEventRecordExternal));
  });
  cudaStream_t other = cudaStreamLegacy;
  pair.run("host and events", finish(graph, true, false, calls_host), [&](int launch) {
    // A graph that is watched at every launch keeps its order.
    if (launch % 20) return;
    CHECK(cudaStreamWaitEvent(other, event));
    mix<<<4, 256, 0, other>>>(seen, snapshot, 1);
    CHECK(cudaStreamSynchronize(other));
  });
  print_hash("host and events", seen, N);
}

// Launches of one executable are ordered, whichever streams they are on.
void several_streams() {
  Pair pair;
  cudaGraphExec_t executable = finish(pair.around([] {}), true);
  pair.run("several streams", executable, [&](int launch) {
    cudaStream_t other = launch % 2 ? new_stream() : cudaStreamPerThread;
    CHECK(cudaGraphLaunch(executable, other));
    if (launch % 2) CHECK(cudaStreamDestroy(other));
  });
}

void updates(int kind) {
  Pair pair;
  cudaGraph_t graph = pair.around([] {});
  cudaGraph_t other = pair.around([&] { if (kind == 2) pair.steps(); });
  cudaGraphNode_t node;
  size_t one = 1;
  CHECK(cudaGraphGetRootNodes(graph, &node, &one));
  cudaGraphExec_t executable = instantiate(graph, true);
  pair.run("updates", executable, [&](int launch) {
    if (launch != 150) return;
    unsigned shift = 77;
    void *args[] = {&pair.a, &pair.b, &shift};
    cudaKernelNodeParams params{reinterpret_cast<void *>(mix), 4, 256, 0, args};
    cudaGraphExecUpdateResultInfo info{};
    int status = kind == 0   ? cudaGraphExecKernelNodeSetParams(executable, node, &params)
                 : kind == 1 ? cudaGraphNodeSetEnabled(executable, node, 0)
                             : cudaGraphExecUpdate(executable, other, &info);
    printf("update %d: %d %d %d\n", kind, status, info.result, cudaGetLastError());
  });
}

void allocation_nodes() {
  Pair pair;
  cudaGraph_t graph = pair.around([&] {
    unsigned *scratch;
    CHECK(cudaMallocAsync(&scratch, 4 * N, stream));
    CHECK(cudaMemcpyAsync(scratch, pair.a, 4 * N, cudaMemcpyDefault, stream));
    mix<<<4, 256, 0, stream>>>(pair.a, scratch, 300);
    CHECK(cudaFreeAsync(scratch, stream));
  });
  cudaGraphExec_t executable = instantiate(graph, true), second;
  int status = cudaGraphInstantiateWithFlags(&second, graph, 0);
  printf("a second executable: %d %d\n", status, cudaGetLastError());
  pair.run("allocation nodes", executable);
}

void conditional() {
  Pair pair;
  cudaGraph_t graph = pair.around([] {});
  cudaGraphNode_t last, node;
  std::vector<cudaGraphNode_t> nodes(12);
  size_t count = nodes.size();
  CHECK(cudaGraphGetNodes(graph, nodes.data(), &count));
  cudaGraphNodeParams branch{cudaGraphNodeTypeConditional};
  CHECK(cudaGraphConditionalHandleCreate(&branch.conditional.handle, graph));
  branch.conditional.size = 1;
  void *args[] = {&branch.conditional.handle, &pair.a};
  cudaKernelNodeParams params{reinterpret_cast<void *>(decide), 1, 1, 0, args};
  CHECK(cudaGraphAddKernelNode(&last, graph, nodes.data(), count, &params));
  CHECK(cudaGraphAddNode(&node, graph, &last, nullptr, 1, &branch));
  cudaGraph_t body = branch.conditional.phGraph_out[0];
  CHECK(cudaStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
  pair.steps();
  CHECK(cudaStreamEndCapture(stream, &body));
  pair.run("conditional", finish(graph, true, true));
}

void from_the_device() {
  Pair pair;
  pair.run("from the device", instantiate(pair.around([] {}), false, cudaGraphInstantiateFlagDeviceLaunch));
}

void stream_ordered_pool() {
  Pair pair;
  CHECK(cudaMallocAsync(&pair.a, 4 * N, stream));
  CHECK(cudaMallocAsync(&pair.b, 4 * N, stream));
  scramble(pair.a, N), scramble(pair.b, N);
  pair.run("pool", finish(pair.around([] {}), true));
}

void mapped_twice() {
  CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle memory;
  size_t bytes = 2 << 20;
  CHECK(cuMemCreate(&memory, bytes, &properties, 0));
  unsigned *views[2];
  for (unsigned *&view : views) {
    CUdeviceptr address;
    CHECK(cuMemAddressReserve(&address, bytes, 0, 0, 0));
    CHECK(cuMemMap(address, bytes, 0, memory, 0));
    CHECK(cuMemSetAccess(address, bytes, &access, 1));
    view = reinterpret_cast<unsigned *>(address);
  }
  // The handle may go while the memory stays mapped.
  CHECK(cuMemRelease(memory));
  scramble(views[0], N);
  Pair pair;
  cudaGraph_t graph = pair.around([&] {
    for (int round = 0; round < 4; round++) {
      mix<<<4, 256, 0, stream>>>(views[0], pair.a, 0);
      mix<<<4, 256, 0, stream>>>(pair.b, views[1], 512);
    }
  });
  pair.run("mapped twice", finish(graph, true));
}

CUmodule module_that_adds(int amount) {
  std::string ptx = ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry same(.param .u64 p) {\n"
                    ".reg .u64 a; .reg .u32 v; ld.param.u64 a, [p]; cvta.to.global.u64 a, a; ld.global.u32 v, [a];\n"
                    "mad.lo.u32 v, v, 3, " + std::to_string(amount) + "; st.global.u32 [a], v; ret; }\n";
  CUmodule module;
  CHECK(cuModuleLoadData(&module, ptx.c_str()));
  return module;
}

void launch_from(CUmodule module, unsigned *word) {
  CUfunction function;
  void *args[] = {&word};
  CHECK(cuModuleGetFunction(&function, module, "same"));
  CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, args, nullptr));
}

void one_name_in_two_modules() {
  Pair pair;
  CUmodule modules[] = {module_that_adds(1), module_that_adds(2)};
  cudaGraph_t graph = pair.around([&] {
    for (CUmodule module : modules) launch_from(module, pair.a);
  });
  pair.run("one name", finish(graph, true));
}

// A new module may get the handles of one that was unloaded.
void repeats_between_graphs() {
  Pair pair;
  CUmodule module = module_that_adds(0);
  pair.run("repeats", finish(pair.around([] {}), true), [&](int launch) {
    launch_from(module, pair.a + launch % 2);
    CHECK(cudaStreamSynchronize(stream));
    if (launch % 50 != 49) return;
    CHECK(cuModuleUnload(module));
    module = module_that_adds(launch);
  });
}

int main() {
  stream = new_stream();
  variables();
  for (bool may_block : {false, true}) special_launches(may_block), host_and_events(may_block);
  several_streams();
  for (int kind = 0; kind < 3; kind++) updates(kind);
  allocation_nodes(), conditional(), from_the_device(), stream_ordered_pool(), mapped_twice(), one_name_in_two_modules();
  repeats_between_graphs();
  int status = cudaGraphLaunch(nullptr, stream);
  printf("no executable: %d\n", status);
}
