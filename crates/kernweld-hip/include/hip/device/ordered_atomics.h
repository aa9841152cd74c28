/* Clang's atomic builtins, with their orders and scopes. Its NVIDIA back end ignores both in a read-modify-write, and stops
 * at an ordered load, store or fence. So in the device pass each builtin is a relaxed access, between the fences that its
 * order asks for. Host code is read in that pass too, and only has to compile. */
#pragma once

#ifndef __HIP_MEMORY_SCOPE_SINGLETHREAD
#define __HIP_MEMORY_SCOPE_SINGLETHREAD 1
#define __HIP_MEMORY_SCOPE_WAVEFRONT 2
#define __HIP_MEMORY_SCOPE_WORKGROUP 3
#define __HIP_MEMORY_SCOPE_AGENT 4
#define __HIP_MEMORY_SCOPE_SYSTEM 5
#endif

#ifndef KW_DEVICE_PASS
KW_DEVICE void __builtin_amdgcn_fence(int, const char *) {}
#else

namespace kernweld_atomic {

enum Scope { kThread, kBlock, kDevice, kSystem };
enum Op { kAdd, kSub, kAnd, kOr, kXor, kNand, kMin, kMax, kExchange };

/* A family of builtins: how it numbers the scopes, and whether it adds elements or bytes to a pointer. */
template <int thread, int warp, int block, int device, bool counts_elements> struct Family {
  static KW_ANYWHERE Scope scope(int number) {
    return number == thread ? kThread : number == warp || number == block ? kBlock : number == device ? kDevice : kSystem;
  }
  template <class T> static KW_ANYWHERE unsigned long step(T *) {
    if constexpr (counts_elements) return sizeof(T);
    else return 1;
  }
};
using Gnu = Family<4, 3, 2, 1, false>;
using Hip = Family<1, 2, 3, 4, true>;
using OpenCl = Family<0, 4, 1, 2, true>;
/* What a builtin that takes no scope has. */
constexpr int kUnscoped = -1;

template <class T> struct Stripped { using Type = T; };
template <class T> struct Stripped<_Atomic(T)> { using Type = T; };
template <class T> using Value = typename Stripped<__remove_cv(T)>::Type;

template <class T> struct Operand { using Type = T; };
template <class T> struct Operand<T *> { using Type = long; };

template <unsigned long bytes> struct Word { using Type = void; };
template <> struct Word<1> { using Type = unsigned char; };
template <> struct Word<2> { using Type = unsigned short; };
template <> struct Word<4> { using Type = unsigned; };
template <> struct Word<8> { using Type = unsigned long; };
/* A device has no atomic access to a type for which this is void. */
template <class T> using Bits = typename Word<sizeof(T)>::Type;
template <class T> KW_ANYWHERE Bits<T> *bits_at(T *address) { return (Bits<T> *)address; }

#define KW_FENCE(kind)                                                                                                 \
  if (scope == kThread) asm volatile("" ::: "memory");                                                                 \
  else if (scope == kBlock) asm volatile("fence." kind ".cta;" ::: "memory");                                          \
  else if (scope == kDevice) asm volatile("fence." kind ".gpu;" ::: "memory");                                         \
  else asm volatile("fence." kind ".sys;" ::: "memory");

KW_ANYWHERE void fence(int order, Scope scope) {
  if (order == __ATOMIC_SEQ_CST) { KW_FENCE("sc") }
  else if (order != __ATOMIC_RELAXED) { KW_FENCE("acq_rel") }
}
KW_ANYWHERE void release(int order, Scope scope) {
  if (order != __ATOMIC_CONSUME && order != __ATOMIC_ACQUIRE) fence(order, scope);
}
KW_ANYWHERE void acquire(int order, Scope scope) {
  if (order != __ATOMIC_RELAXED && order != __ATOMIC_RELEASE) fence(__ATOMIC_ACQUIRE, scope);
}

/* Clang's relaxed atomics have the device's scope, so those of the system's are written in PTX. */
#define KW_ATOM(name, operation, sources)                                                                              \
  KW_ANYWHERE unsigned name(unsigned *at, unsigned a, unsigned b = 0) {                                                \
    asm volatile("atom.sys." operation "32 %0, [%1], " sources ";" : "=r"(a) : "l"(at), "r"(a), "r"(b) : "memory");    \
    return a;                                                                                                          \
  }                                                                                                                    \
  KW_ANYWHERE unsigned long name(unsigned long *at, unsigned long a, unsigned long b = 0) {                            \
    asm volatile("atom.sys." operation "64 %0, [%1], " sources ";" : "=l"(a) : "l"(at), "l"(a), "l"(b) : "memory");    \
    return a;                                                                                                          \
  }
KW_ATOM(system_add, "add.u", "%2")
KW_ATOM(system_add_float, "add.f", "%2")
KW_ATOM(system_and, "and.b", "%2")
KW_ATOM(system_or, "or.b", "%2")
KW_ATOM(system_xor, "xor.b", "%2")
KW_ATOM(system_exchange, "exch.b", "%2")
KW_ATOM(system_swap, "cas.b", "%2, %3")

/* Each of the relaxed operations gives what it found. */
template <class B> KW_ANYWHERE B relaxed_swap(B *at, B expected, B value, Scope scope) {
  if (scope != kSystem) {
    __atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return expected;
  }
  if constexpr (sizeof(B) >= 4) {
    return system_swap(at, expected, value);
  } else {
    unsigned *word = (unsigned *)__builtin_align_down((char *)at, 4), shift = 8 * ((unsigned long)at % 4);
    for (unsigned found = __atomic_load_n(word, __ATOMIC_RELAXED), guess;;) {
      if (B(found >> shift) != expected) return found >> shift;
      guess = found;
      found = system_swap(word, guess, guess ^ unsigned(expected ^ value) << shift);
      if (found == guess) return expected;
    }
  }
}

template <Op op, class V> KW_ANYWHERE V combined(V found, V value) {
  if constexpr (op == kAdd) return found + value;
  else if constexpr (op == kSub) return found - value;
  else if constexpr (op == kAnd) return found & value;
  else if constexpr (op == kOr) return found | value;
  else if constexpr (op == kXor) return found ^ value;
  else if constexpr (op == kNand) return ~(found & value);
  else if constexpr (op == kMin) return value < found || found != found ? value : found;
  else if constexpr (op == kMax) return value > found || found != found ? value : found;
  else return value;
}

template <Op op, class V> KW_ANYWHERE V device_change(V *at, V value) {
  if constexpr (op == kAdd) return __atomic_fetch_add(at, value, __ATOMIC_RELAXED);
  else if constexpr (op == kSub) return __atomic_fetch_sub(at, value, __ATOMIC_RELAXED);
  else if constexpr (op == kAnd) return __atomic_fetch_and(at, value, __ATOMIC_RELAXED);
  else if constexpr (op == kOr) return __atomic_fetch_or(at, value, __ATOMIC_RELAXED);
  else if constexpr (op == kXor) return __atomic_fetch_xor(at, value, __ATOMIC_RELAXED);
  else if constexpr (op == kNand) return __atomic_fetch_nand(at, value, __ATOMIC_RELAXED);
  else if constexpr (op == kMin) return __atomic_fetch_min(at, value, __ATOMIC_RELAXED);
  else if constexpr (op == kMax) return __atomic_fetch_max(at, value, __ATOMIC_RELAXED);
  else return __atomic_exchange_n(at, value, __ATOMIC_RELAXED);
}

template <Op op, class V> KW_ANYWHERE Bits<V> system_change(Bits<V> *at, V value) {
  using B = Bits<V>;
  constexpr bool is_whole = sizeof(V) >= 4, is_float = __is_floating_point(V), adds = op == kAdd || op == kSub;
  B operand = __builtin_bit_cast(B, value);
  if constexpr (is_whole && adds && is_float) return system_add_float(at, op == kAdd ? operand : __builtin_bit_cast(B, -value));
  else if constexpr (is_whole && adds) return system_add(at, op == kAdd ? operand : 0 - operand);
  else if constexpr (is_whole && op == kAnd) return system_and(at, operand);
  else if constexpr (is_whole && op == kOr) return system_or(at, operand);
  else if constexpr (is_whole && op == kXor) return system_xor(at, operand);
  else if constexpr (is_whole && op == kExchange) return system_exchange(at, operand);
  else
    for (B found = __atomic_load_n(at, __ATOMIC_RELAXED), guess;;) {
      guess = found;
      V wanted = combined<op>(__builtin_bit_cast(V, guess), value);
      found = relaxed_swap(at, guess, __builtin_bit_cast(B, wanted), kSystem);
      if (found == guess) return found;
    }
}

/* Gives what it found or, if `gives_new`, what it left. */
template <class F, Op op, bool gives_new, class T>
KW_ANYWHERE Value<T> change(T *address, typename Operand<Value<T>>::Type value, int order = __ATOMIC_SEQ_CST,
                          int scope = kUnscoped) {
  using V = Value<T>;
  if constexpr (__is_pointer(V)) {
    return (V)change<F, op, gives_new>(bits_at(address), value * F::step(V()), order, scope);
  } else {
    V found;
    release(order, F::scope(scope));
    if constexpr (__is_void(Bits<V>)) found = device_change<op>((V *)address, value);
    else if (F::scope(scope) != kSystem) found = device_change<op>((V *)address, value);
    else found = __builtin_bit_cast(V, system_change<op>(bits_at(address), value));
    acquire(order, F::scope(scope));
    return gives_new ? combined<op>(found, value) : found;
  }
}

/* These four take values of any type by address, and those after them by value. */
template <class F, class T> KW_ANYWHERE void load(T *address, const volatile void *to, int order, int scope = kUnscoped) {
  if (order == __ATOMIC_SEQ_CST) fence(order, F::scope(scope));
  if constexpr (__is_void(Bits<T>)) {
    __atomic_load((Value<T> *)address, (Value<T> *)to, __ATOMIC_RELAXED);
  } else {
    Bits<T> found = __atomic_load_n(bits_at(address), __ATOMIC_RELAXED);
    __builtin_memcpy((void *)to, &found, sizeof found);
  }
  acquire(order, F::scope(scope));
}

template <class T> KW_ANYWHERE Bits<T> bits_of(const volatile void *value) {
  Bits<T> bits;
  __builtin_memcpy(&bits, (const void *)value, sizeof bits);
  return bits;
}

template <class F, class T> KW_ANYWHERE void store(T *address, const volatile void *from, int order, int scope = kUnscoped) {
  release(order, F::scope(scope));
  if constexpr (__is_void(Bits<T>)) __atomic_store((Value<T> *)address, (Value<T> *)from, __ATOMIC_RELAXED);
  else __atomic_store_n(bits_at(address), bits_of<T>(from), __ATOMIC_RELAXED);
}

template <class F, class T>
KW_ANYWHERE void exchange(T *address, const volatile void *from, volatile void *to, int order, int scope = kUnscoped) {
  if constexpr (__is_void(Bits<T>)) {
    __atomic_exchange((Value<T> *)address, (Value<T> *)from, (Value<T> *)to, __ATOMIC_RELAXED);
  } else {
    Bits<T> found = change<F, kExchange, false>(bits_at(address), bits_of<T>(from), order, scope);
    __builtin_memcpy((void *)to, &found, sizeof found);
  }
}

template <class F, class T>
KW_ANYWHERE bool swap(T *address, volatile void *expected, const volatile void *from, bool, int order, int order_if_not,
                    int scope = kUnscoped) {
  if constexpr (__is_void(Bits<T>)) {
    using V = Value<T>;
    return __atomic_compare_exchange((V *)address, (V *)expected, (V *)from, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  } else {
    release(order_if_not == __ATOMIC_SEQ_CST ? order_if_not : order, F::scope(scope));
    Bits<T> guess = bits_of<T>(expected), found = relaxed_swap(bits_at(address), guess, bits_of<T>(from), F::scope(scope));
    acquire(order_if_not == __ATOMIC_RELAXED ? order : __ATOMIC_ACQUIRE, F::scope(scope));
    if (found != guess) __builtin_memcpy((void *)expected, &found, sizeof found);
    return found == guess;
  }
}

/* Room for a value that may have no default constructor. */
template <class V> union Room {
  KW_ANYWHERE Room() {}
  V value;
};

template <class F, class T> KW_ANYWHERE Value<T> load_n(T *address, int order, int scope = kUnscoped) {
  Room<Value<T>> found;
  load<F>(address, &found, order, scope);
  return found.value;
}
template <class F, class T> KW_ANYWHERE void store_n(T *address, Value<T> value, int order, int scope = kUnscoped) {
  store<F>(address, __builtin_addressof(value), order, scope);
}
template <class F, class T> KW_ANYWHERE Value<T> exchange_n(T *address, Value<T> value, int order, int scope = kUnscoped) {
  exchange<F>(address, __builtin_addressof(value), __builtin_addressof(value), order, scope);
  return value;
}
template <class F, class T>
KW_ANYWHERE bool swap_n(T *address, volatile void *expected, Value<T> value, bool is_weak, int order, int order_if_not,
                      int scope = kUnscoped) {
  return swap<F>(address, expected, __builtin_addressof(value), is_weak, order, order_if_not, scope);
}
template <class F, class T>
KW_ANYWHERE bool strong_swap_n(T *address, volatile void *expected, Value<T> value, int order, int order_if_not,
                             int scope = kUnscoped) {
  return swap_n<F>(address, expected, value, false, order, order_if_not, scope);
}
template <class T> KW_ANYWHERE Value<T> sync_swap(T *address, Value<T> expected, Value<T> value) {
  swap_n<Gnu>(address, &expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  return expected;
}
template <class T> KW_ANYWHERE bool sync_bool_swap(T *address, Value<T> expected, Value<T> value) {
  return swap_n<Gnu>(address, &expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}
KW_ANYWHERE bool test_and_set(volatile void *flag, int order) { return exchange_n<Gnu>((unsigned char *)flag, 1, order); }
KW_ANYWHERE void clear(volatile void *flag, int order) { store_n<Gnu>((unsigned char *)flag, 0, order); }

} // namespace kernweld_atomic

/* AMD names the scopes "singlethread", "wavefront", "workgroup", "agent" and, for the system, "". */
KW_DEVICE void __builtin_amdgcn_fence(int order, const char *scope) {
  using namespace kernweld_atomic;
  fence(order, *scope == 's' ? kThread : *scope == 'w' ? kBlock : *scope == 'a' ? kDevice : kSystem);
}

#undef KW_ATOM
#undef KW_FENCE

#define KW_ACCESS(function, family) ::kernweld_atomic::function<::kernweld_atomic::family>
#define KW_CHANGE(op, family, gives_new)                                                                               \
  (::kernweld_atomic::change<::kernweld_atomic::family, ::kernweld_atomic::op, gives_new>)

#define __atomic_load(...) KW_ACCESS(load, Gnu)(__VA_ARGS__)
#define __atomic_load_n(...) KW_ACCESS(load_n, Gnu)(__VA_ARGS__)
#define __atomic_store(...) KW_ACCESS(store, Gnu)(__VA_ARGS__)
#define __atomic_store_n(...) KW_ACCESS(store_n, Gnu)(__VA_ARGS__)
#define __atomic_exchange(...) KW_ACCESS(exchange, Gnu)(__VA_ARGS__)
#define __atomic_exchange_n(...) KW_ACCESS(exchange_n, Gnu)(__VA_ARGS__)
#define __atomic_compare_exchange(...) KW_ACCESS(swap, Gnu)(__VA_ARGS__)
#define __atomic_compare_exchange_n(...) KW_ACCESS(swap_n, Gnu)(__VA_ARGS__)
#define __atomic_fetch_add(...) KW_CHANGE(kAdd, Gnu, false)(__VA_ARGS__)
#define __atomic_add_fetch(...) KW_CHANGE(kAdd, Gnu, true)(__VA_ARGS__)
#define __atomic_fetch_sub(...) KW_CHANGE(kSub, Gnu, false)(__VA_ARGS__)
#define __atomic_sub_fetch(...) KW_CHANGE(kSub, Gnu, true)(__VA_ARGS__)
#define __atomic_fetch_and(...) KW_CHANGE(kAnd, Gnu, false)(__VA_ARGS__)
#define __atomic_and_fetch(...) KW_CHANGE(kAnd, Gnu, true)(__VA_ARGS__)
#define __atomic_fetch_or(...) KW_CHANGE(kOr, Gnu, false)(__VA_ARGS__)
#define __atomic_or_fetch(...) KW_CHANGE(kOr, Gnu, true)(__VA_ARGS__)
#define __atomic_fetch_xor(...) KW_CHANGE(kXor, Gnu, false)(__VA_ARGS__)
#define __atomic_xor_fetch(...) KW_CHANGE(kXor, Gnu, true)(__VA_ARGS__)
#define __atomic_fetch_nand(...) KW_CHANGE(kNand, Gnu, false)(__VA_ARGS__)
#define __atomic_nand_fetch(...) KW_CHANGE(kNand, Gnu, true)(__VA_ARGS__)
#define __atomic_fetch_min(...) KW_CHANGE(kMin, Gnu, false)(__VA_ARGS__)
#define __atomic_min_fetch(...) KW_CHANGE(kMin, Gnu, true)(__VA_ARGS__)
#define __atomic_fetch_max(...) KW_CHANGE(kMax, Gnu, false)(__VA_ARGS__)
#define __atomic_max_fetch(...) KW_CHANGE(kMax, Gnu, true)(__VA_ARGS__)

#define __scoped_atomic_load(...) KW_ACCESS(load, Gnu)(__VA_ARGS__)
#define __scoped_atomic_load_n(...) KW_ACCESS(load_n, Gnu)(__VA_ARGS__)
#define __scoped_atomic_store(...) KW_ACCESS(store, Gnu)(__VA_ARGS__)
#define __scoped_atomic_store_n(...) KW_ACCESS(store_n, Gnu)(__VA_ARGS__)
#define __scoped_atomic_exchange(...) KW_ACCESS(exchange, Gnu)(__VA_ARGS__)
#define __scoped_atomic_exchange_n(...) KW_ACCESS(exchange_n, Gnu)(__VA_ARGS__)
#define __scoped_atomic_compare_exchange(...) KW_ACCESS(swap, Gnu)(__VA_ARGS__)
#define __scoped_atomic_compare_exchange_n(...) KW_ACCESS(swap_n, Gnu)(__VA_ARGS__)
#define __scoped_atomic_fetch_add(...) KW_CHANGE(kAdd, Gnu, false)(__VA_ARGS__)
#define __scoped_atomic_add_fetch(...) KW_CHANGE(kAdd, Gnu, true)(__VA_ARGS__)
#define __scoped_atomic_fetch_sub(...) KW_CHANGE(kSub, Gnu, false)(__VA_ARGS__)
#define __scoped_atomic_sub_fetch(...) KW_CHANGE(kSub, Gnu, true)(__VA_ARGS__)
#define __scoped_atomic_fetch_and(...) KW_CHANGE(kAnd, Gnu, false)(__VA_ARGS__)
#define __scoped_atomic_and_fetch(...) KW_CHANGE(kAnd, Gnu, true)(__VA_ARGS__)
#define __scoped_atomic_fetch_or(...) KW_CHANGE(kOr, Gnu, false)(__VA_ARGS__)
#define __scoped_atomic_or_fetch(...) KW_CHANGE(kOr, Gnu, true)(__VA_ARGS__)
#define __scoped_atomic_fetch_xor(...) KW_CHANGE(kXor, Gnu, false)(__VA_ARGS__)
#define __scoped_atomic_xor_fetch(...) KW_CHANGE(kXor, Gnu, true)(__VA_ARGS__)
#define __scoped_atomic_fetch_nand(...) KW_CHANGE(kNand, Gnu, false)(__VA_ARGS__)
#define __scoped_atomic_nand_fetch(...) KW_CHANGE(kNand, Gnu, true)(__VA_ARGS__)
#define __scoped_atomic_fetch_min(...) KW_CHANGE(kMin, Gnu, false)(__VA_ARGS__)
#define __scoped_atomic_min_fetch(...) KW_CHANGE(kMin, Gnu, true)(__VA_ARGS__)
#define __scoped_atomic_fetch_max(...) KW_CHANGE(kMax, Gnu, false)(__VA_ARGS__)
#define __scoped_atomic_max_fetch(...) KW_CHANGE(kMax, Gnu, true)(__VA_ARGS__)

#define __hip_atomic_load(...) KW_ACCESS(load_n, Hip)(__VA_ARGS__)
#define __hip_atomic_store(...) KW_ACCESS(store_n, Hip)(__VA_ARGS__)
#define __hip_atomic_exchange(...) KW_ACCESS(exchange_n, Hip)(__VA_ARGS__)
#define __hip_atomic_compare_exchange_strong(...) KW_ACCESS(strong_swap_n, Hip)(__VA_ARGS__)
#define __hip_atomic_compare_exchange_weak(...) KW_ACCESS(strong_swap_n, Hip)(__VA_ARGS__)
#define __hip_atomic_fetch_add(...) KW_CHANGE(kAdd, Hip, false)(__VA_ARGS__)
#define __hip_atomic_fetch_sub(...) KW_CHANGE(kSub, Hip, false)(__VA_ARGS__)
#define __hip_atomic_fetch_and(...) KW_CHANGE(kAnd, Hip, false)(__VA_ARGS__)
#define __hip_atomic_fetch_or(...) KW_CHANGE(kOr, Hip, false)(__VA_ARGS__)
#define __hip_atomic_fetch_xor(...) KW_CHANGE(kXor, Hip, false)(__VA_ARGS__)
#define __hip_atomic_fetch_min(...) KW_CHANGE(kMin, Hip, false)(__VA_ARGS__)
#define __hip_atomic_fetch_max(...) KW_CHANGE(kMax, Hip, false)(__VA_ARGS__)

#define __c11_atomic_load(...) KW_ACCESS(load_n, Hip)(__VA_ARGS__)
#define __c11_atomic_store(...) KW_ACCESS(store_n, Hip)(__VA_ARGS__)
#define __c11_atomic_exchange(...) KW_ACCESS(exchange_n, Hip)(__VA_ARGS__)
#define __c11_atomic_compare_exchange_strong(...) KW_ACCESS(strong_swap_n, Hip)(__VA_ARGS__)
#define __c11_atomic_compare_exchange_weak(...) KW_ACCESS(strong_swap_n, Hip)(__VA_ARGS__)
#define __c11_atomic_fetch_add(...) KW_CHANGE(kAdd, Hip, false)(__VA_ARGS__)
#define __c11_atomic_fetch_sub(...) KW_CHANGE(kSub, Hip, false)(__VA_ARGS__)
#define __c11_atomic_fetch_and(...) KW_CHANGE(kAnd, Hip, false)(__VA_ARGS__)
#define __c11_atomic_fetch_or(...) KW_CHANGE(kOr, Hip, false)(__VA_ARGS__)
#define __c11_atomic_fetch_xor(...) KW_CHANGE(kXor, Hip, false)(__VA_ARGS__)
#define __c11_atomic_fetch_nand(...) KW_CHANGE(kNand, Hip, false)(__VA_ARGS__)
#define __c11_atomic_fetch_min(...) KW_CHANGE(kMin, Hip, false)(__VA_ARGS__)
#define __c11_atomic_fetch_max(...) KW_CHANGE(kMax, Hip, false)(__VA_ARGS__)

#define __opencl_atomic_load(...) KW_ACCESS(load_n, OpenCl)(__VA_ARGS__)
#define __opencl_atomic_store(...) KW_ACCESS(store_n, OpenCl)(__VA_ARGS__)
#define __opencl_atomic_exchange(...) KW_ACCESS(exchange_n, OpenCl)(__VA_ARGS__)
#define __opencl_atomic_compare_exchange_strong(...) KW_ACCESS(strong_swap_n, OpenCl)(__VA_ARGS__)
#define __opencl_atomic_compare_exchange_weak(...) KW_ACCESS(strong_swap_n, OpenCl)(__VA_ARGS__)
#define __opencl_atomic_fetch_add(...) KW_CHANGE(kAdd, OpenCl, false)(__VA_ARGS__)
#define __opencl_atomic_fetch_sub(...) KW_CHANGE(kSub, OpenCl, false)(__VA_ARGS__)
#define __opencl_atomic_fetch_and(...) KW_CHANGE(kAnd, OpenCl, false)(__VA_ARGS__)
#define __opencl_atomic_fetch_or(...) KW_CHANGE(kOr, OpenCl, false)(__VA_ARGS__)
#define __opencl_atomic_fetch_xor(...) KW_CHANGE(kXor, OpenCl, false)(__VA_ARGS__)
#define __opencl_atomic_fetch_min(...) KW_CHANGE(kMin, OpenCl, false)(__VA_ARGS__)
#define __opencl_atomic_fetch_max(...) KW_CHANGE(kMax, OpenCl, false)(__VA_ARGS__)

#define __sync_fetch_and_add(...) KW_CHANGE(kAdd, Gnu, false)(__VA_ARGS__)
#define __sync_add_and_fetch(...) KW_CHANGE(kAdd, Gnu, true)(__VA_ARGS__)
#define __sync_fetch_and_sub(...) KW_CHANGE(kSub, Gnu, false)(__VA_ARGS__)
#define __sync_sub_and_fetch(...) KW_CHANGE(kSub, Gnu, true)(__VA_ARGS__)
#define __sync_fetch_and_and(...) KW_CHANGE(kAnd, Gnu, false)(__VA_ARGS__)
#define __sync_and_and_fetch(...) KW_CHANGE(kAnd, Gnu, true)(__VA_ARGS__)
#define __sync_fetch_and_or(...) KW_CHANGE(kOr, Gnu, false)(__VA_ARGS__)
#define __sync_or_and_fetch(...) KW_CHANGE(kOr, Gnu, true)(__VA_ARGS__)
#define __sync_fetch_and_xor(...) KW_CHANGE(kXor, Gnu, false)(__VA_ARGS__)
#define __sync_xor_and_fetch(...) KW_CHANGE(kXor, Gnu, true)(__VA_ARGS__)
#define __sync_fetch_and_nand(...) KW_CHANGE(kNand, Gnu, false)(__VA_ARGS__)
#define __sync_nand_and_fetch(...) KW_CHANGE(kNand, Gnu, true)(__VA_ARGS__)
#define __sync_val_compare_and_swap(...) ::kernweld_atomic::sync_swap(__VA_ARGS__)
#define __sync_bool_compare_and_swap(...) ::kernweld_atomic::sync_bool_swap(__VA_ARGS__)
#define __sync_lock_test_and_set(...) __atomic_exchange_n(__VA_ARGS__, __ATOMIC_ACQUIRE)
#define __sync_swap(...) __atomic_exchange_n(__VA_ARGS__, __ATOMIC_SEQ_CST)
#define __sync_lock_release(...) __atomic_store_n(__VA_ARGS__, 0, __ATOMIC_RELEASE)
#define __sync_synchronize() __atomic_thread_fence(__ATOMIC_SEQ_CST)

#define __atomic_test_and_set(...) ::kernweld_atomic::test_and_set(__VA_ARGS__)
#define __atomic_clear(...) ::kernweld_atomic::clear(__VA_ARGS__)
#define __atomic_thread_fence(order) ::kernweld_atomic::fence(order, ::kernweld_atomic::kSystem)
#define __atomic_signal_fence(order) ::kernweld_atomic::fence(order, ::kernweld_atomic::kThread)
#define __c11_atomic_thread_fence(order) ::kernweld_atomic::fence(order, ::kernweld_atomic::kSystem)
#define __c11_atomic_signal_fence(order) ::kernweld_atomic::fence(order, ::kernweld_atomic::kThread)
#endif
