/* The kinds of cooperative group. A part of hip_cooperative_groups.h. */
#pragma once

#define KW_MEMBER __device__ __forceinline__ KW_ATTRIBUTE(nodebug)

namespace kernweld_detail {

/* A cooperative launch has a word through which its blocks meet. Others have none. */
KW_DEVICE unsigned *meeting_word() {
  unsigned high, low;
  asm("mov.u32 %0, %%envreg1;" : "=r"(high));
  asm("mov.u32 %0, %%envreg2;" : "=r"(low));
  return high | low ? (unsigned *)KW_JOINED(high, low) + 1 : nullptr;
}

/* What the blocks add comes to 2^31. So the top bit flips when the last arrives, and the rest is as it was. */
KW_DEVICE void meet(unsigned *word, bool is_first, unsigned blocks) {
  unsigned before, now;
  asm volatile("atom.acq_rel.gpu.add.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(word), "r"(is_first ? 0x80000000 - (blocks - 1) : 1)
               : "memory");
  do asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(word) : "memory");
  while (int(now ^ before) >= 0);
}

} // namespace kernweld_detail

namespace cooperative_groups {

/* Any group. The other classes add only functions, so each converts to this one. */
class thread_group {
public:
  KW_MEMBER unsigned long long num_threads() const {
    return kind_ == kLanes ? __popc(lanes_) : (kind_ == kGrid ? blocks() : 1) * block_threads();
  }
  KW_MEMBER unsigned long long size() const { return num_threads(); }
  KW_MEMBER unsigned long long thread_rank() const {
    return kind_ == kLanes ? rank_in(lanes_) : (kind_ == kGrid ? rank_of_block() * block_threads() : 0) + rank_in_block();
  }
  KW_MEMBER bool is_valid() const { return kind_ != kGrid || kernweld_detail::meeting_word(); }
  KW_MEMBER void sync() const { kind_ == kLanes ? __syncwarp(lanes_) : kind_ == kBlock ? __syncthreads() : sync_grid(); }

  /* A barrier in two halves. All of it is in the second. */
  struct arrival_token {};
  KW_MEMBER arrival_token barrier_arrive() const { return {}; }
  KW_MEMBER void barrier_wait(arrival_token && = {}) const { sync(); }

protected:
  enum Kind { kLanes, kBlock, kGrid } kind_;
  /* For a part of a warp: its lanes, and its place among the parts of its parent. */
  unsigned lanes_, part_, parts_;

  KW_MEMBER thread_group(Kind kind, unsigned lanes = ~0u, unsigned part = 0, unsigned parts = 1)
      : kind_(kind), lanes_(lanes), part_(part), parts_(parts) {}

  static KW_MEMBER unsigned rank_in(unsigned lanes) { return __popc(lanes & __lanemask_lt()); }
  static KW_MEMBER unsigned block_threads() { return blockDim.x * blockDim.y * blockDim.z; }
  static KW_MEMBER unsigned rank_in_block() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
  static KW_MEMBER unsigned long long blocks() { return 1ull * gridDim.x * gridDim.y * gridDim.z; }
  static KW_MEMBER unsigned long long rank_of_block() {
    return blockIdx.x + gridDim.x * (blockIdx.y + 1ull * gridDim.y * blockIdx.z);
  }
  static KW_MEMBER void sync_grid() {
    unsigned *word = kernweld_detail::meeting_word();
    if (!word) __assert_fail("a grid synchronises only in a cooperative launch", __FILE__, __LINE__, "grid_group::sync");
    __syncthreads();
    if (rank_in_block() == 0) kernweld_detail::meet(word, rank_of_block() == 0, blocks());
    __syncthreads();
  }

  friend class coalesced_group;
};

class grid_group : public thread_group {
public:
  KW_MEMBER grid_group() : thread_group(kGrid) {}
  static KW_MEMBER unsigned long long num_blocks() { return blocks(); }
  static KW_MEMBER unsigned long long block_rank() { return rank_of_block(); }
  static KW_MEMBER unsigned long long num_threads() { return blocks() * block_threads(); }
  static KW_MEMBER unsigned long long size() { return num_threads(); }
  static KW_MEMBER unsigned long long thread_rank() { return rank_of_block() * block_threads() + rank_in_block(); }
  static KW_MEMBER dim3 dim_blocks() { return gridDim; }
  static KW_MEMBER dim3 group_dim() { return gridDim; }
  static KW_MEMBER dim3 block_index() { return blockIdx; }
  static KW_MEMBER dim3 dim_threads() { return {gridDim.x * blockDim.x, gridDim.y * blockDim.y, gridDim.z * blockDim.z}; }
  static KW_MEMBER dim3 thread_index() {
    return {blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y * blockDim.y + threadIdx.y, blockIdx.z * blockDim.z + threadIdx.z};
  }
  static KW_MEMBER void sync() { sync_grid(); }
};

class thread_block : public thread_group {
public:
  KW_MEMBER thread_block() : thread_group(kBlock) {}
  static KW_MEMBER unsigned num_threads() { return block_threads(); }
  static KW_MEMBER unsigned size() { return block_threads(); }
  static KW_MEMBER unsigned thread_rank() { return rank_in_block(); }
  static KW_MEMBER dim3 group_index() { return blockIdx; }
  static KW_MEMBER dim3 thread_index() { return threadIdx; }
  static KW_MEMBER dim3 dim_threads() { return blockDim; }
  static KW_MEMBER dim3 group_dim() { return blockDim; }
  static KW_MEMBER void sync() { __syncthreads(); }
};

/* Any lanes of one warp. Masks that it returns have a bit for each rank. */
class coalesced_group : public thread_group {
public:
  KW_MEMBER explicit coalesced_group(unsigned lanes, unsigned part = 0, unsigned parts = 1)
      : thread_group(kLanes, lanes, part, parts) {}

  /* The calling thread's run of `count` ranks of `parent`. */
  KW_MEMBER coalesced_group(const thread_group &parent, unsigned count)
      : coalesced_group(run_of(parent, count), parent.thread_rank() / count, (parent.size() + count - 1) / count) {}

  KW_MEMBER unsigned num_threads() const { return __popc(lanes_); }
  KW_MEMBER unsigned size() const { return num_threads(); }
  KW_MEMBER unsigned thread_rank() const { return rank_in(lanes_); }
  KW_MEMBER unsigned meta_group_rank() const { return part_; }
  KW_MEMBER unsigned meta_group_size() const { return parts_; }
  KW_MEMBER unsigned get_mask() const { return lanes_; }
  KW_MEMBER void sync() const { __syncwarp(lanes_); }

  template <class T> KW_MEMBER T shfl(T value, unsigned rank) const {
    return __shfl_sync(lanes_, value, __fns(lanes_, 0, rank % size() + 1));
  }
  template <class T> KW_MEMBER T shfl_down(T value, unsigned by) const {
    return shfl(value, thread_rank() + (by < size() - thread_rank() ? by : 0));
  }
  template <class T> KW_MEMBER T shfl_up(T value, unsigned by) const {
    return shfl(value, thread_rank() - (by <= thread_rank() ? by : 0));
  }
  KW_MEMBER int any(int predicate) const { return __any_sync(lanes_, predicate); }
  KW_MEMBER int all(int predicate) const { return __all_sync(lanes_, predicate); }
  KW_MEMBER KW_MASK ballot(int predicate) const { return by_rank(__ballot_sync(lanes_, predicate)); }
  template <class T> KW_MEMBER KW_MASK match_any(T value) const { return by_rank(__match_any_sync(lanes_, value)); }
  template <class T> KW_MEMBER KW_MASK match_all(T value, int &predicate) const {
    return by_rank(__match_all_sync(lanes_, value, &predicate));
  }

private:
  KW_MEMBER unsigned by_rank(unsigned chosen) const {
    unsigned first = __builtin_ctz(lanes_), run = lanes_ >> first, packed = 0;
    if ((run & (run + 1)) == 0) return (chosen & lanes_) >> first;
    for (unsigned rest = lanes_, rank = 0; rest; rest &= rest - 1, rank++) packed |= (chosen & rest & -rest ? 1u : 0) << rank;
    return packed;
  }

  static KW_MEMBER unsigned run_of(const thread_group &parent, unsigned count) {
    if (count - 1 > 31 || (count & (count - 1)))
      __assert_fail("a tile has 1, 2, 4, 8, 16 or 32 threads", __FILE__, __LINE__, "tiled_partition");
    if (parent.kind_ == kLanes) return __match_any_sync(parent.lanes_, rank_in(parent.lanes_) / count);
    return ~0u >> (32 - count) << (__lane_id() & -count);
  }
};

template <unsigned Size, class Parent = void> class thread_block_tile : public coalesced_group {
  static_assert(Size - 1 < 32 && (Size & (Size - 1)) == 0, "a tile has 1, 2, 4, 8, 16 or 32 threads");

public:
  KW_MEMBER thread_block_tile(unsigned part, unsigned parts)
      : coalesced_group(~0u >> (32 - Size) << (rank_in_block() % 32 & -Size), part, parts) {}
  template <class Other>
  KW_MEMBER thread_block_tile(const thread_block_tile<Size, Other> &other) : coalesced_group(other) {}

  static KW_MEMBER constexpr unsigned num_threads() { return Size; }
  static KW_MEMBER constexpr unsigned size() { return Size; }
  static KW_MEMBER unsigned thread_rank() { return rank_in_block() % Size; }

  template <class T> KW_MEMBER T shfl(T value, int rank) const { return __shfl_sync(lanes_, value, rank, Size); }
  template <class T> KW_MEMBER T shfl_down(T value, unsigned by) const { return __shfl_down_sync(lanes_, value, by, Size); }
  template <class T> KW_MEMBER T shfl_up(T value, unsigned by) const { return __shfl_up_sync(lanes_, value, by, Size); }
  template <class T> KW_MEMBER T shfl_xor(T value, unsigned bits) const { return __shfl_xor_sync(lanes_, value, bits, Size); }
};

KW_DEVICE grid_group this_grid() { return {}; }
KW_DEVICE thread_block this_thread_block() { return {}; }
KW_DEVICE thread_block_tile<1> this_thread() { return {0, 1}; }
KW_DEVICE coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }

template <unsigned Size, class Parent> KW_DEVICE thread_block_tile<Size, Parent> tiled_partition(const Parent &parent) {
  static_assert(!std::is_same<Parent, coalesced_group>::value, "give this group's tiles their size as an argument");
  return {unsigned(parent.thread_rank() / Size), unsigned((parent.size() + Size - 1) / Size)};
}
KW_DEVICE coalesced_group tiled_partition(const thread_group &parent, unsigned count) { return {parent, count}; }

template <class Label> KW_DEVICE coalesced_group labeled_partition(const coalesced_group &parent, Label label) {
  unsigned alike = __match_any_sync(parent.get_mask(), label), first = alike & -alike;
  unsigned leaders = __ballot_sync(parent.get_mask(), first == 1u << __lane_id());
  return coalesced_group(alike, __popc(leaders & (first - 1)), __popc(leaders));
}
KW_DEVICE coalesced_group binary_partition(const coalesced_group &parent, bool label) {
  unsigned chosen = __ballot_sync(parent.get_mask(), label);
  return coalesced_group(label ? chosen : parent.get_mask() & ~chosen, label, 2);
}

template <class Group> KW_DEVICE void sync(const Group &group) { group.sync(); }
template <class Group> KW_DEVICE void synchronize(const Group &group) { group.sync(); }
template <class Group> KW_DEVICE bool is_valid(const Group &group) { return group.is_valid(); }
template <class Group> KW_DEVICE auto thread_rank(const Group &group) -> decltype(group.thread_rank()) {
  return group.thread_rank();
}
template <class Group> KW_DEVICE auto group_size(const Group &group) -> decltype(group.size()) { return group.size(); }

} // namespace cooperative_groups
