// Programs whose results hang on what the compiler takes a kernel to touch, and on how a kernel is run.

template <class Work> static hipGraph_t captured(Work work) {
  Stream stream;
  hipGraph_t graph;
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  work(stream);
  OK(hipStreamEndCapture(stream, &graph));
  return graph;
}

__global__ void through_offsets(const char *base, const long *offsets, int *out) {
  out[threadIdx.x] = *(const int *)(base + offsets[threadIdx.x]);
}
__global__ void through_batches(const int *base, long stride, const int *batches, int *out) {
  out[threadIdx.x] = base[batches[threadIdx.x] * stride];
}
__global__ void through_indices(const int *base, const int *indices, int *out) {
  out[threadIdx.x] = base[indices[threadIdx.x]];
}
__global__ void through_window(const int *base, int offset, int *out) { *out = base[offset]; }

CASE(an_index_may_lead_from_one_allocation_into_another) {
  Buffer first({0}), second({0}), out(Ints(6)), batches({0, 1});
  long words = second.address - first.address;
  Buffer offsets({0, 0, int(4 * words), int(4 * words >> 32)}), from_41({41, 41 + int(words)});
  Exec(Graph(captured([&](hipStream_t stream) {
    for (int digit : {1, 2, 3}) append<<<1, 1, 0, stream>>>(first, digit), append<<<1, 1, 0, stream>>>(second, 2 * digit);
    through_offsets<<<1, 2, 0, stream>>>((char *)first.address, (long *)offsets.address, out);
    through_batches<<<1, 2, 0, stream>>>(first, words, batches, out + 2);
    through_indices<<<1, 2, 0, stream>>>(first - 41, from_41, out + 4);
  }))).run();
  EXPECT(out.holds({123, 246, 123, 246, 123, 246}));
}

CASE(an_offset_that_updates_keep_changing_may_leave_its_allocation) {
  Buffer first(Ints(8)), second(Ints(8)), out({0});
  auto step = [&](int offset) {
    return captured([&](hipStream_t stream) {
      append<<<1, 8, 0, stream>>>(first, 1), append<<<1, 8, 0, stream>>>(second, 2);
      through_window<<<1, 1, 0, stream>>>(first, offset, out);
    });
  };
  Exec exec{Graph(step(0))};
  for (int launch = 1, ones = 1; launch < 8; launch++, ones = 10 * ones + 1) {
    hipGraphNode_t culprit;
    hipGraphExecUpdateResult result;
    OK(hipGraphExecUpdate(exec, Graph(step(launch + (launch < 5 ? 0 : second - first))), &culprit, &result));
    exec.run();
    EXPECT(out.holds({launch < 5 ? ones : 2 * ones}));
  }
}

__global__ void last_adds_up(int *mine, const int *other, unsigned *tickets, int *total) {
  *mine = *mine * 10 + 5;
  __threadfence();
  if (atomicInc(tickets, 1) == 1) __threadfence(), *total = *mine + *other;
}

CASE(the_last_kernel_to_take_a_ticket_sees_the_others_part) {
  Buffer parts({1, 2}), tickets({0}), total({0}), copies({0, 0});
  Graph graph;
  for (int k : {0, 1})
    graph.add(hipGraphAddChildGraphNode, {}, Graph(captured([&](hipStream_t stream) {
                last_adds_up<<<1, 1, 0, stream>>>(parts + k, parts + 1 - k, (unsigned *)tickets.address, total);
                through_window<<<1, 1, 0, stream>>>(parts, k, copies + k);
              })));
  Exec exec(graph);
  for (int wanted : {40, 410, 4110}) exec.run(), EXPECT(total.holds({wanted}));
}

template <bool can_print> __global__ void sum_in_step(int *out, int *scratch, bool prints) {
  __shared__ int tile[64];
  volatile int *values = scratch ? scratch : tile;
  int lane = threadIdx.x;
  values[lane] = lane + 1, values[lane + 32] = 0;
  __syncthreads();
  if (can_print && prints) printf("%d\n", lane);
  for (int distance = 16; distance > 0; distance /= 2) values[lane] += values[lane + distance];
  if (lane == 0) *out = values[0];
}

CASE(a_warp_synchronous_sum_is_the_same_beside_a_printf_that_never_runs) {
  Buffer out(Ints(4)), scratch(Ints(64));
  for (int k : {0, 1}) {
    sum_in_step<false><<<1, 32>>>(out + 2 * k, k ? scratch.address : nullptr, false);
    sum_in_step<true><<<1, 32>>>(out + 2 * k + 1, k ? scratch.address : nullptr, false);
  }
  EXPECT(out.holds(Ints(4, 528)));
}

__global__ void hand_over(int *flag, int *out) {
  if (threadIdx.x == 32) *(volatile int *)flag = 9;
  if (threadIdx.x != 0) return;
  int seen = 0;
  while (!seen) asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(seen) : "l"(flag));
  *out = seen;
}

CASE(a_warp_may_wait_for_another_with_loads_that_skip_its_cache) {
  // NVIDIA's assembler may take a loop on a weak load to end at once.
  hipDeviceProp_t properties;
  if (hipGetDeviceProperties(&properties, 0) == hipSuccess && strstr(properties.name, "NVIDIA")) return;
  Buffer flag({0}), out({0});
  hand_over<<<1, 64>>>(flag, out);
  EXPECT(out.holds({9}));
}
