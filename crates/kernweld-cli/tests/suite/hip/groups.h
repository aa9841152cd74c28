// Cooperative groups, and the launches that let a grid meet.
#include <hip/hip_cooperative_groups.h>

namespace cg = cooperative_groups;

/// In each round a block takes over its neighbour's count, which is right only if the whole grid has met.
__global__ void rotate(int *counts, int rounds) {
  cg::thread_group whole = cg::this_grid();
  bool is_last = cg::this_thread_block().thread_rank() == cg::this_thread_block().size() - 1;
  unsigned own = cg::this_grid().block_rank(), blocks = cg::this_grid().num_blocks();
  for (int round = 0; round < rounds; round++) {
    int next = counts[(own + 1) % blocks];
    cg::this_grid().sync();
    if (is_last && whole.is_valid()) counts[own] = next + 10;
    whole.sync();
  }
}

CASE(grids_meet_in_streams_and_in_graphs) {
  Buffer first({0, 1, 2, 3, 4}), second({4, 3, 2, 1, 0});
  Stream one, other;
  int rounds = 2, resident;
  OK(hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&resident, rotate, 40, 0, hipOccupancyDefault));
  EXPECT(resident > 0);
  void *arguments[] = {&first.address, &rounds};

  Graph graph;
  hipKernelNodeParams params = {};
  params.func = (void *)rotate, params.gridDim = 5, params.blockDim = dim3(8, 5), params.kernelParams = arguments;
  hipKernelNodeAttrValue cooperative = {};
  cooperative.cooperative = 1;
  hipGraphNode_t earlier = graph.append(first, 0), node = graph.add(hipGraphAddKernelNode, {earlier}, &params);
  OK(hipGraphKernelNodeSetAttribute(node, hipKernelNodeAttributeCooperative, &cooperative));
  graph.append(first, 7, {node});
  Exec exec(graph);
  OK(hipGraphLaunch(exec, one));

  hipLaunchAttribute attribute = {hipLaunchAttributeCooperative, {cooperative}};
  hipLaunchConfig_t config = {5, 40, 0, other, &attribute, 1};
  OK(hipLaunchKernelEx(&config, rotate, second, 3));
  OK(hipDeviceSynchronize());
  EXPECT(first.holds({227, 23, 24, 20, 21}));
  EXPECT(second.holds({31, 30, 34, 33, 32}));
}

constexpr int ANSWERS = 9;

__global__ void in_parts(int *out) {
  auto block = cg::this_thread_block();
  int rank = block.thread_rank(), *answers = out + ANSWERS * rank;
  cg::thread_block_tile<32> warp = cg::tiled_partition<32>(block);
  auto tile = cg::tiled_partition<8>(warp);
  answers[0] = cg::reduce(tile, rank, cg::plus<int>()) + 1000 * tile.meta_group_rank();
  answers[1] = cg::exclusive_scan(tile, rank) + 1000 * warp.meta_group_size();
  answers[2] = tile.ballot(rank % 3 == 0);
  auto thirds = cg::labeled_partition(warp, rank % 3);
  answers[3] = cg::inclusive_scan(thirds, 1) * 100 + thirds.size();
  answers[4] = cg::reduce(thirds, rank, cg::greater<int>());
  answers[5] = thirds.ballot(rank % 2);
  cg::thread_group four = cg::tiled_partition(block, 4);
  four.sync();
  answers[6] = four.thread_rank() * 10 + four.size();
  answers[7] = cg::tiled_partition(cg::binary_partition(warp, rank % 2), 4).shfl(rank, 0);
  answers[8] = __reduce_add_sync(thirds.get_mask(), rank) + __reduce_max_sync(~0ull, rank);
}

CASE(parts_of_warps_exchange_values) {
  Buffer out(Ints(64 * ANSWERS));
  in_parts<<<1, dim3(16, 4)>>>(out);
  Ints wanted;
  for (int rank = 0; rank < 64; rank++) {
    int tile = rank / 8 * 8, before = 0, votes = 0, place = 0, size = 0, last = 0, odd = 0, sum = 0;
    for (int other = tile; other < tile + 8; other++) before += other < rank ? other : 0, votes |= (other % 3 == 0) << other % 8;
    for (int other = rank / 32 * 32; other <= (rank | 31); other++)
      if (other % 3 == rank % 3) place += other <= rank, odd |= other % 2 << size++, last = other, sum += other;
    wanted.insert(wanted.end(), {8 * tile + 28 + 1000 * (rank % 32 / 8), before + 2000, votes, place * 100 + size, last, odd,
                                 rank % 4 * 10 + 4, tile + rank % 2, sum + (rank | 31)});
  }
  EXPECT(out.holds(wanted));
}
