/* Votes and shuffles. HIP's masks have 64 bits, of which a warp uses the low 32. The forms that take no mask work on
 * the active lanes. */
#pragma once

#ifdef KW_CUDA_SOURCE
#define KW_MASK unsigned
#else
#define KW_MASK unsigned long long
#endif

KW_OF_HIP unsigned __lane_id() { return __nvvm_read_ptx_sreg_laneid(); }
KW_DEVICE KW_MASK __activemask() { return unsigned(__nvvm_activemask()); }
KW_OF_HIP KW_MASK __lanemask_lt() { return (1u << __lane_id()) - 1; }
KW_OF_HIP KW_MASK __lanemask_gt() { return ~1u << __lane_id(); }
KW_OF_HIP KW_MASK __lanemask_eq() { return 1u << __lane_id(); }
KW_DEVICE void __syncwarp(unsigned long long mask = ~0ull) { __nvvm_bar_warp_sync(mask); }

KW_DEVICE int __all_sync(unsigned long long mask, int predicate) { return __nvvm_vote_all_sync(mask, predicate); }
KW_DEVICE int __any_sync(unsigned long long mask, int predicate) { return __nvvm_vote_any_sync(mask, predicate); }
KW_DEVICE KW_MASK __ballot_sync(unsigned long long mask, int predicate) {
  return __nvvm_vote_ballot_sync(mask, predicate);
}
KW_OF_HIP int __all(int predicate) { return __all_sync(__activemask(), predicate); }
KW_OF_HIP int __any(int predicate) { return __any_sync(__activemask(), predicate); }
KW_OF_HIP KW_MASK __ballot(int predicate) { return __ballot_sync(__activemask(), predicate); }

namespace kernweld_detail {

/* Any value, as the 32-bit words in which a warp exchanges it. */
template <class T> struct Words {
  int words[(sizeof(T) + 3) / 4] = {};
  __device__ __forceinline__ explicit Words(const T &value) { __builtin_memcpy(words, &value, sizeof(T)); }
};

} // namespace kernweld_detail

/* PTX's third operand packs the segment's mask with the lane at which a segment ends. */
#define KW_SHUFFLE(name, mode, last)                                                                                   \
  template <class T> KW_DEVICE T name##_sync(unsigned long long mask, T value, int lane, int width = warpSize) {       \
    kernweld_detail::Words<T> parts(value);                                                                            \
    _Pragma("unroll") for (int &word : parts.words) {                                                                  \
      word = __nvvm_shfl_sync_##mode##_i32(mask, word, lane, (warpSize - width) << 8 | last);                          \
    }                                                                                                                  \
    __builtin_memcpy(&value, parts.words, sizeof(T));                                                                  \
    return value;                                                                                                      \
  }                                                                                                                    \
  template <class T> KW_DEVICE T name(T value, int lane, int width = warpSize) {                                       \
    return name##_sync(__activemask(), value, lane, width);                                                            \
  }

KW_SHUFFLE(__shfl, idx, 31)
KW_SHUFFLE(__shfl_up, up, 0)
KW_SHUFFLE(__shfl_down, down, 31)
KW_SHUFFLE(__shfl_xor, bfly, 31)

template <class T> KW_DEVICE KW_MASK __match_any_sync(unsigned long long mask, T value) {
  unsigned same = mask;
  for (int word : kernweld_detail::Words<T>(value).words) same &= __nvvm_match_any_sync_i32(mask, word);
  return same;
}
template <class T> KW_DEVICE KW_MASK __match_all_sync(unsigned long long mask, T value, int *predicate) {
  unsigned long long present = __ballot_sync(mask, 1);
  *predicate = __match_any_sync(mask, value) == present;
  return *predicate ? present : 0;
}
template <class T> KW_DEVICE KW_MASK __match_any(T value) { return __match_any_sync(__activemask(), value); }
template <class T> KW_DEVICE KW_MASK __match_all(T value, int *predicate) {
  return __match_all_sync(__activemask(), value, predicate);
}

#define KW_REDUCE(name, combined)                                                                                      \
  template <class T> KW_DEVICE T __reduce_##name##_sync(unsigned long long mask, T value) {                            \
    unsigned lanes = __ballot_sync(mask, 1);                                                                           \
    T a = __shfl_sync(lanes, value, lanes == ~0u ? __lane_id() : __builtin_ctz(lanes)), b;                             \
    if (lanes == ~0u)                                                                                                  \
      for (int step = 16; step; step /= 2) b = __shfl_xor_sync(lanes, a, step), a = combined;                          \
    else                                                                                                               \
      for (unsigned rest = lanes; rest &= rest - 1;) b = __shfl_sync(lanes, value, __builtin_ctz(rest)), a = combined; \
    return a;                                                                                                          \
  }
KW_REDUCE(add, a + b) KW_REDUCE(min, b < a ? b : a) KW_REDUCE(max, b > a ? b : a)
KW_REDUCE(and, a & b) KW_REDUCE(or, a | b) KW_REDUCE(xor, a ^ b)
