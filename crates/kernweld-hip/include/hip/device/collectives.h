/* What the threads of a cooperative group do together. A part of hip_cooperative_groups.h. */
#pragma once

namespace cooperative_groups {

#define KW_COMBINER(name, combined)                                                                                    \
  template <class T> struct name {                                                                                     \
    KW_MEMBER T operator()(T a, T b) const { return combined; }                                                        \
  };
KW_COMBINER(plus, a + b) KW_COMBINER(less, b < a ? b : a) KW_COMBINER(greater, a < b ? b : a)
KW_COMBINER(bit_and, a & b) KW_COMBINER(bit_or, a | b) KW_COMBINER(bit_xor, a ^ b)

template <class Group, class T, class Combine = plus<T>>
KW_DEVICE T inclusive_scan(const Group &group, T value, Combine combine = {}) {
  for (unsigned step = 1; step < group.size(); step *= 2) {
    T earlier = group.shfl_up(value, step);
    if (group.thread_rank() >= step) value = combine(earlier, value);
  }
  return value;
}

template <class Group, class T, class Combine = plus<T>>
KW_DEVICE T exclusive_scan(const Group &group, T value, Combine combine = {}) {
  T earlier = group.shfl_up(inclusive_scan(group, value, combine), 1);
  return group.thread_rank() ? earlier : T();
}

template <class T, class Combine> KW_DEVICE T reduce(const coalesced_group &group, T value, Combine combine) {
  return group.shfl(inclusive_scan(group, value, combine), group.size() - 1);
}

/* Both threads of a pair combine in the same order, so that all get the same bytes. */
template <unsigned Size, class Parent, class T, class Combine>
KW_DEVICE T reduce(const thread_block_tile<Size, Parent> &tile, T value, Combine combine) {
  for (unsigned step = 1; step < Size; step *= 2) {
    T other = tile.shfl_xor(value, step);
    bool is_later = tile.thread_rank() & step;
    value = combine(is_later ? other : value, is_later ? value : other);
  }
  return value;
}

template <class Group, class Function, class... Args>
KW_DEVICE void invoke_one(const Group &group, Function &&function, Args &&...args) {
  if (group.thread_rank() == 0) function(static_cast<Args &&>(args)...);
}

template <class Group, class Function, class... Args>
KW_DEVICE auto invoke_one_broadcast(const Group &group, Function &&function, Args &&...args)
    -> typename std::decay<decltype(function(static_cast<Args &&>(args)...))>::type {
  typename std::decay<decltype(function(static_cast<Args &&>(args)...))>::type result{};
  if (group.thread_rank() == 0) result = function(static_cast<Args &&>(args)...);
  return group.shfl(result, 0);
}

/* The copy is made at once, and waiting only has the group meet. */
template <class Group, class T> KW_DEVICE void memcpy_async(const Group &group, T *to, const T *from, size_t bytes) {
  size_t whole = bytes / sizeof(T), step = group.size();
  for (size_t i = group.thread_rank(); i < whole; i += step) to[i] = from[i];
  for (size_t i = whole * sizeof(T) + group.thread_rank(); i < bytes; i += step) ((char *)to)[i] = ((const char *)from)[i];
}
template <class Group> KW_DEVICE void memcpy_async(const Group &group, void *to, const void *from, size_t bytes) {
  memcpy_async(group, (char *)to, (const char *)from, bytes);
}
template <class Group, class T>
KW_DEVICE void memcpy_async(const Group &group, T *to, size_t room, const T *from, size_t count) {
  memcpy_async(group, to, from, (room < count ? room : count) * sizeof(T));
}
template <class Group> KW_DEVICE void wait(const Group &group) { group.sync(); }
template <unsigned Stages, class Group> KW_DEVICE void wait_prior(const Group &group) { group.sync(); }

} // namespace cooperative_groups
