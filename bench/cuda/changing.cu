// changing FIRST LAST  Makes a graph for each seed, with updates, conditional nodes, allocations and memory that is mapped
// twice, and compares every launch with its nodes run one by one on the host. Run it under `kernweld run`.
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <cuda_runtime.h>
#include <random>
#include <vector>

#define CHECK(call) \
  if (int status = (call)) printf("seed %u: %s gave %d\n", seed, #call, status), exit(2)

// Memory is one array of words. Its last buffers stand for those that a graph allocates.
constexpr unsigned WORDS = 512, BUFFERS = 6, TEMPORARIES = 2, ALL = WORDS * (BUFFERS + TEMPORARIES);

__global__ void scale(unsigned *to, const unsigned *from, unsigned count, unsigned add) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) to[i] = 3 * from[i] + add;
}

__global__ void reverse(unsigned *to, const unsigned *from, unsigned count, unsigned add) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) to[i] = from[count - 1 - i] ^ add;
}

// Its source's address is in memory, where no plan could change it.
__global__ void fetch(unsigned *to, const unsigned *const *from, unsigned count, unsigned add) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) to[i] = (*from)[i] + add;
}

__global__ void choose(cudaGraphConditionalHandle handle, const unsigned *word, unsigned choices) {
  cudaGraphSetConditional(handle, (*word >> 4) % choices);
}

__global__ void count_down(cudaGraphConditionalHandle handle, unsigned *left) { cudaGraphSetConditional(handle, --*left); }

enum Kind { SCALE, REVERSE, FETCH, COPY, FILL, IF, SWITCH, WHILE, ALLOCATE, FREE };

struct Step {
  Kind kind;
  // Places in the array, each reached through the first or the second mapping.
  unsigned to, from, count, add;
  bool to_again, from_again, is_enabled = true;
  std::vector<std::vector<Step>> bodies;
  cudaGraphNode_t node;
  unsigned *slot;
};

static unsigned seed, *mappings[2], *temporaries[TEMPORARIES], *slots, slots_used;
static std::mt19937 generator;
static bool branches, allocates, maps_twice;
static unsigned below(unsigned bound) { return generator() % bound; }

static unsigned *address(unsigned place, bool again) {
  return place / WORDS < BUFFERS ? mappings[again] + place : temporaries[place / WORDS - BUFFERS] + place % WORDS;
}

// Whether a step has no race within itself.
static bool is_sound(const Step &it) {
  bool fits = it.to % WORDS + it.count <= WORDS && it.from % WORDS + it.count <= WORDS;
  bool apart = it.to + it.count <= it.from || it.from + it.count <= it.to;
  return fits && (apart || it.kind == FILL || (it.kind == SCALE && it.to == it.from && it.to_again == it.from_again));
}

// `live` says how many temporaries may be used.
static Step simple_step(unsigned live) {
  for (;;) {
    auto place = [&] { return below(BUFFERS + live) * WORDS + (below(2) ? 0 : below(2) ? WORDS / 2 : below(WORDS)); };
    Kind kind = below(8) ? Kind(below(2) ? SCALE : below(5)) : FILL;
    Step it{kind, place(), place(), below(2) ? WORDS / 2 : 1 + below(WORDS), unsigned(generator())};
    it.to_again = maps_twice && below(2), it.from_again = maps_twice && below(2);
    if (is_sound(it)) return it;
  }
}

static std::vector<Step> steps(unsigned count, unsigned depth, unsigned live) {
  std::vector<Step> all;
  for (unsigned i = 0; i < count; i++) {
    if (allocates && depth == 0 && below(5) == 0) {
      if (live < TEMPORARIES && (live == 0 || below(2))) {
        unsigned place = (BUFFERS + live++) * WORDS;
        all.push_back({ALLOCATE, place}), all.push_back({FILL, place, 0, WORDS, unsigned(generator())});
      } else {
        all.push_back({FREE, (BUFFERS + --live) * WORDS});
      }
    } else if (branches && depth < 2 && below(5) == 0) {
      Step it{Kind(IF + below(3)), 0, below(BUFFERS * WORDS), 1 + below(6)};
      for (unsigned left = it.kind == WHILE ? 1 : 1 + below(it.kind == IF ? 2 : 3); left > 0; left--)
        it.bodies.push_back(steps(below(5), depth + 1, live));
      all.push_back(it);
    } else {
      all.push_back(simple_step(live));
    }
  }
  while (depth == 0 && live > 0 && seed % 2) all.push_back({FREE, (BUFFERS + --live) * WORDS});
  return all;
}

static void run_on_host(const std::vector<Step> &all, unsigned *memory) {
  for (const Step &it : all) {
    unsigned *to = memory + it.to, *from = memory + it.from;
    for (unsigned i = 0; it.is_enabled && it.kind < IF && i < it.count; i++)
      to[i] = it.kind == SCALE     ? 3 * from[i] + it.add
              : it.kind == REVERSE ? from[it.count - 1 - i] ^ it.add
              : it.kind == FETCH   ? from[i] + it.add
              : it.kind == COPY    ? from[i]
                                   : it.add;
    for (unsigned round = 0; it.kind == WHILE && round < it.count; round++) run_on_host(it.bodies[0], memory);
    unsigned value = (*from >> 4) % (it.bodies.size() + 1), body = it.kind == IF ? value == 0 : value;
    if ((it.kind == IF || it.kind == SWITCH) && body < it.bodies.size()) run_on_host(it.bodies[body], memory);
  }
}

// Gives a simple step's parameters to `use`.
template <class Use> static void with_params(Step &it, Use use) {
  unsigned *to = address(it.to, it.to_again), *from = address(it.from, it.from_again);
  void *arguments[] = {&to, it.kind == FETCH ? &it.slot : &from, &it.count, &it.add};
  cudaGraphNodeParams params{};
  if (it.kind == COPY) {
    params.type = cudaGraphNodeTypeMemcpy;
    size_t bytes = 4 * it.count;
    params.memcpy.copyParams = {nullptr, {}, {from, bytes, bytes, 1}, nullptr, {}, {to, bytes, bytes, 1}, {bytes, 1, 1}, cudaMemcpyDeviceToDevice};
  } else if (it.kind == FILL) {
    params.type = cudaGraphNodeTypeMemset;
    params.memset = {to, 0, it.add, 4, it.count, 1};
  } else {
    params.type = cudaGraphNodeTypeKernel;
    params.kernel.func = it.kind == SCALE ? (void *)scale : it.kind == REVERSE ? (void *)reverse : (void *)fetch;
    params.kernel.gridDim = dim3((it.count + 127) / 128), params.kernel.blockDim = dim3(128);
    params.kernel.kernelParams = arguments;
  }
  use(&params);
}

static unsigned *slot_with(const void *value, size_t bytes) {
  unsigned *slot = slots + 2 * slots_used++;
  CHECK(cudaMemcpy(slot, value, bytes, cudaMemcpyHostToDevice));
  return slot;
}

static void append(cudaGraph_t graph, cudaGraphNode_t &last, cudaGraphNodeParams *params) {
  cudaGraphNode_t before = last;
  CHECK(cudaGraphAddNode(&last, graph, before ? &before : nullptr, nullptr, before != nullptr, params));
}

static void append_kernel(cudaGraph_t graph, cudaGraphNode_t &last, void *kernel, std::vector<void *> arguments) {
  cudaGraphNodeParams params{cudaGraphNodeTypeKernel};
  params.kernel.func = kernel, params.kernel.gridDim = params.kernel.blockDim = dim3(1);
  params.kernel.kernelParams = arguments.data();
  append(graph, last, &params);
}

static cudaGraphNode_t build(std::vector<Step> &all, cudaGraph_t graph, cudaGraph_t root);

static void append_conditional(Step &it, cudaGraph_t graph, cudaGraph_t root, cudaGraphNode_t &last) {
  cudaGraphNodeParams params{cudaGraphNodeTypeConditional};
  auto &handle = params.conditional.handle;
  bool has_default = it.kind == WHILE && graph == root;
  CHECK(cudaGraphConditionalHandleCreate(&handle, root, has_default, has_default ? cudaGraphCondAssignDefault : 0));
  unsigned *word = address(it.from, false), choices = it.bodies.size() + 1, *left = slot_with(&choices, 4);
  if (it.kind == WHILE) {
    cudaGraphNodeParams start{cudaGraphNodeTypeMemset};
    start.memset = {left, 0, it.count + !has_default, 4, 1, 1};
    append(graph, last, &start);
    if (!has_default) append_kernel(graph, last, (void *)count_down, {&handle, &left});
  } else {
    append_kernel(graph, last, (void *)choose, {&handle, &word, &choices});
  }
  params.conditional.type = it.kind == IF ? cudaGraphCondTypeIf : it.kind == WHILE ? cudaGraphCondTypeWhile : cudaGraphCondTypeSwitch;
  params.conditional.size = it.bodies.size();
  append(graph, last, &params);
  for (size_t index = 0; index < it.bodies.size(); index++) {
    cudaGraph_t body = params.conditional.phGraph_out[index];
    cudaGraphNode_t end = build(it.bodies[index], body, root);
    if (it.kind == WHILE) append_kernel(body, end, (void *)count_down, {&handle, &left});
  }
}

static cudaGraphNode_t build(std::vector<Step> &all, cudaGraph_t graph, cudaGraph_t root) {
  cudaGraphNode_t last = nullptr;
  for (Step &it : all) {
    cudaGraphNodeParams params{};
    if (it.kind == ALLOCATE) {
      params.type = cudaGraphNodeTypeMemAlloc, params.alloc.bytesize = seed % 8 == 3 ? 3 << 20 : 4 * WORDS;
      params.alloc.poolProps.allocType = cudaMemAllocationTypePinned;
      params.alloc.poolProps.location = {cudaMemLocationTypeDevice, 0};
      append(graph, last, &params);
      temporaries[it.to / WORDS - BUFFERS] = static_cast<unsigned *>(params.alloc.dptr);
    } else if (it.kind == FREE) {
      params.type = cudaGraphNodeTypeMemFree, params.free.dptr = address(it.to, false);
      append(graph, last, &params);
    } else if (it.kind >= IF) {
      append_conditional(it, graph, root, last);
    } else {
      unsigned *from = address(it.from, it.from_again);
      if (it.kind == FETCH) it.slot = slot_with(&from, sizeof from);
      with_params(it, [&](cudaGraphNodeParams *params) { append(graph, last, params); });
    }
    if (!it.node) it.node = last;
  }
  return last;
}

// Changes a step that uses no temporary, and says whether it did.
static bool change(Step &it) {
  Step next = it;
  switch (below(5)) {
    case 0: next.add = generator(); break;
    case 1: next.to += below(2) ? 1 : -1; break;
    case 2: next.from += below(2) ? 1 : -1; break;
    case 3: next.to = below(BUFFERS) * WORDS + it.to % WORDS; break;
    default: next.count += it.kind < COPY ? below(200) : 0;
  }
  auto is_lasting = [](const Step &step) { return step.to < BUFFERS * WORDS && step.from < BUFFERS * WORDS; };
  bool is_allowed = it.kind < IF && it.kind != FETCH && is_lasting(it) && is_lasting(next) && is_sound(next);
  if (is_allowed) it = next;
  return is_allowed;
}

static void update(std::vector<Step> &all, cudaGraphExec_t executable) {
  Step &it = all[below(all.size())];
  bool is_lasting = it.to < BUFFERS * WORDS;
  // Driver 580 gives wrong bytes by itself once a fill is disabled.
  if (below(6) == 0 && it.kind < FILL && is_lasting) {
    CHECK(cudaGraphNodeSetEnabled(executable, it.node, it.is_enabled = !it.is_enabled));
  } else if (!change(it)) {
    return;
  } else if (branches || allocates || below(3)) {
    with_params(it, [&](cudaGraphNodeParams *params) {
      const auto &kernel = params->kernel;
      cudaKernelNodeParams plain{kernel.func, kernel.gridDim, kernel.blockDim, 0, kernel.kernelParams};
      bool is_plain = it.kind < COPY && below(4);
      CHECK(is_plain ? cudaGraphExecKernelNodeSetParams(executable, it.node, &plain) : cudaGraphExecNodeSetParams(executable, it.node, params));
    });
  } else {
    cudaGraph_t graph;
    cudaGraphExecUpdateResultInfo result;
    CHECK(cudaGraphCreate(&graph, 0));
    build(all, graph, graph);
    CHECK(cudaGraphExecUpdate(executable, graph, &result));
    CHECK(cudaGraphDestroy(graph));
  }
}

static void map(CUmemGenericAllocationHandle memory, size_t bytes, unsigned *&at) {
  CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CHECK(cuMemAddressReserve(reinterpret_cast<CUdeviceptr *>(&at), bytes, 0, 0, 0));
  CHECK(cuMemMap(CUdeviceptr(at), bytes, 0, memory, 0));
  CHECK(cuMemSetAccess(CUdeviceptr(at), bytes, &access, 1));
}

static bool is_right(cudaStream_t stream) {
  generator.seed(seed), slots_used = 0;
  branches = below(2), allocates = below(3) == 0, maps_twice = below(4) == 0;
  const size_t bytes = 2 << 20;
  CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUmemGenericAllocationHandle physical;
  CHECK(cuMemCreate(&physical, bytes, &properties, 0));
  for (int mapping = 0; mapping <= maps_twice; mapping++) map(physical, bytes, mappings[mapping]);

  std::vector<unsigned> expected(ALL), got(BUFFERS * WORDS);
  for (unsigned &word : expected) word = generator();
  CHECK(cudaMemcpy(mappings[0], expected.data(), 4 * got.size(), cudaMemcpyHostToDevice));
  std::vector<Step> all = steps(4 + below(24), 0, 0);
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CHECK(cudaGraphCreate(&graph, 0));
  build(all, graph, graph);
  CHECK(cudaGraphInstantiate(&executable, graph, cudaGraphInstantiateFlagAutoFreeOnLaunch));
  CHECK(cudaDeviceSynchronize());

  bool is_right = true;
  for (int launch = 0; launch < 24 && is_right; launch++) {
    for (unsigned left = launch >= 8 && launch % 4 == 0 ? 1 + below(3) : 0; left > 0; left--) update(all, executable);
    if (allocates && below(12) == 0) CHECK(cudaDeviceGraphMemTrim(0));
    CHECK(cudaGraphLaunch(executable, stream));
    // Asking for too much makes the driver take back what it can.
    void *too_much;
    if (allocates && below(40) == 0 && cudaMalloc(&too_much, size_t(1) << 40)) cudaGetLastError();
    run_on_host(all, expected.data());
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaMemcpy(got.data(), mappings[0], 4 * got.size(), cudaMemcpyDeviceToHost));
    is_right = std::equal(got.begin(), got.end(), expected.begin());
    if (!is_right) printf("seed %u: launch %d gave other bytes\n", seed, launch);
  }
  CHECK(cudaGraphExecDestroy(executable));
  CHECK(cudaGraphDestroy(graph));
  for (int mapping = 0; mapping <= maps_twice; mapping++) CHECK(cuMemUnmap(CUdeviceptr(mappings[mapping]), bytes));
  CHECK(cuMemRelease(physical));
  return is_right;
}

int main(int count, char **arguments) {
  if (count != 3) return puts("usage: changing FIRST LAST"), 2;
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cudaMalloc(&slots, 1 << 16));
  unsigned first = atoi(arguments[1]), last = atoi(arguments[2]), wrong = 0;
  for (seed = first; seed <= last; seed++) wrong += !is_right(stream), fflush(stdout);
  printf("%u of %u seeds are wrong\n", wrong, last - first + 1);
  return wrong != 0;
}
