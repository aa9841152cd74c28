/* Relaxed atomics. Each returns the value that it found. */
#pragma once

/* The device scope uses clang's builtins, through which the optimiser can see what memory is meant. They have no system
 * scope, which is therefore written in PTX, on the value's bits. Brackets keep the macros of ordered_atomics.h out. */
#define KW_SYSTEM_ATOMIC(Bits, constraint, instruction, sources, ...)                                                  \
  Bits found;                                                                                                          \
  asm volatile("atom.sys." instruction " %0, [%1], " sources ";"                                                       \
               : "=" constraint(found)                                                                                 \
               : "l"(address), __VA_ARGS__                                                                             \
               : "memory");                                                                                            \
  return __builtin_bit_cast(decltype(value), found);

#define KW_ATOMIC(name, T, Bits, constraint, builtin, instruction)                                                     \
  KW_OF_HIP T name(T *address, T value) { return (builtin)(address, value, __ATOMIC_RELAXED); }                        \
  KW_OF_HIP T name##_system(T *address, T value) {                                                                     \
    KW_SYSTEM_ATOMIC(Bits, constraint, instruction, "%2", constraint(__builtin_bit_cast(Bits, value)))                 \
  }

#define KW_ATOMIC_EXCHANGES(T, Bits, constraint, width)                                                                \
  KW_OF_HIP T atomicCAS(T *address, T expected, T value) {                                                             \
    (__atomic_compare_exchange)(address, &expected, &value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);                \
    return expected;                                                                                                   \
  }                                                                                                                    \
  KW_OF_HIP T atomicCAS_system(T *address, T expected, T value) {                                                      \
    KW_SYSTEM_ATOMIC(Bits, constraint, "cas.b" width, "%2, %3", constraint(__builtin_bit_cast(Bits, expected)),        \
                     constraint(__builtin_bit_cast(Bits, value)))                                                      \
  }                                                                                                                    \
  KW_ATOMIC(atomicExch, T, Bits, constraint, kernweld_detail::exchange, "exch.b" width)                                \
  KW_OF_HIP T atomicSub(T *address, T value) { return atomicAdd(address, 0 - value); }                                 \
  KW_OF_HIP T atomicSub_system(T *address, T value) { return atomicAdd_system(address, 0 - value); }

#define KW_INTEGER_ATOMICS(T, constraint, sign, width)                                                                 \
  KW_ATOMIC(atomicAdd, T, T, constraint, __atomic_fetch_add, "add.u" width)                                            \
  KW_ATOMIC(atomicMin, T, T, constraint, __atomic_fetch_min, "min." sign width)                                        \
  KW_ATOMIC(atomicMax, T, T, constraint, __atomic_fetch_max, "max." sign width)                                        \
  KW_ATOMIC(atomicAnd, T, T, constraint, __atomic_fetch_and, "and.b" width)                                            \
  KW_ATOMIC(atomicOr, T, T, constraint, __atomic_fetch_or, "or.b" width)                                               \
  KW_ATOMIC(atomicXor, T, T, constraint, __atomic_fetch_xor, "xor.b" width)                                            \
  KW_ATOMIC_EXCHANGES(T, T, constraint, width)

#define KW_ATOMIC_EXTREME(name, T, Bits, choose, swap)                                                                 \
  KW_OF_HIP T name(T *address, T value) {                                                                              \
    for (T found = value, expected;;) {                                                                                \
      expected = found;                                                                                                \
      found = swap(address, expected, choose(expected, value));                                                        \
      if (__builtin_bit_cast(Bits, found) == __builtin_bit_cast(Bits, expected)) return found;                         \
    }                                                                                                                  \
  }

#define KW_ATOMIC_ALIASES(T, Name)                                                                                     \
  KW_OF_HIP T unsafeAtomic##Name(T *address, T value) { return atomic##Name(address, value); }                         \
  KW_OF_HIP T safeAtomic##Name(T *address, T value) { return atomic##Name(address, value); }

#define KW_FLOAT_ATOMICS(T, Bits, constraint, floatConstraint, width)                                                  \
  KW_ATOMIC(atomicAdd, T, T, floatConstraint, __atomic_fetch_add, "add.f" width)                                       \
  KW_ATOMIC_EXCHANGES(T, Bits, constraint, width)                                                                      \
  KW_ATOMIC_EXTREME(atomicMin, T, Bits, fmin, atomicCAS)                                                               \
  KW_ATOMIC_EXTREME(atomicMax, T, Bits, fmax, atomicCAS)                                                               \
  KW_ATOMIC_EXTREME(atomicMin_system, T, Bits, fmin, atomicCAS_system)                                                 \
  KW_ATOMIC_EXTREME(atomicMax_system, T, Bits, fmax, atomicCAS_system)                                                 \
  KW_ATOMIC_ALIASES(T, Add) KW_ATOMIC_ALIASES(T, Min) KW_ATOMIC_ALIASES(T, Max)

namespace kernweld_detail {

/* __atomic_exchange_n takes no floats. */
template <class T> KW_DEVICE T exchange(T *address, T value, int order) {
  T found;
  (__atomic_exchange)(address, &value, &found, order);
  return found;
}

} // namespace kernweld_detail

KW_INTEGER_ATOMICS(int, "r", "s", "32")
KW_INTEGER_ATOMICS(unsigned, "r", "u", "32")
KW_INTEGER_ATOMICS(unsigned long, "l", "u", "64")
KW_INTEGER_ATOMICS(long long, "l", "s", "64")
KW_INTEGER_ATOMICS(unsigned long long, "l", "u", "64")
KW_FLOAT_ATOMICS(float, unsigned, "r", "f", "32")
KW_FLOAT_ATOMICS(double, unsigned long long, "l", "d", "64")

KW_DEVICE unsigned short atomicCAS(unsigned short *address, unsigned short expected, unsigned short value) {
  (__atomic_compare_exchange_n)(address, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}
KW_DEVICE unsigned atomicInc(unsigned *address, unsigned last) { return __nvvm_atom_inc_gen_ui(address, last); }
KW_DEVICE unsigned atomicDec(unsigned *address, unsigned last) { return __nvvm_atom_dec_gen_ui(address, last); }
