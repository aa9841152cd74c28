/* CUDA's arithmetic on two 16-bit or four 8-bit integers in a word. A part of cuda_runtime.h. */
#pragma once

namespace kernweld_detail {

template <class Lane> KW_DEVICE int lane_of(unsigned word, unsigned index) { return Lane(word >> 8 * sizeof(Lane) * index); }

template <class Lane> KW_DEVICE int saturated(int value) {
  constexpr int kBits = 8 * sizeof(Lane), kLeast = Lane(-1) < 0 ? -(1 << (kBits - 1)) : 0;
  return min(max(value, kLeast), kLeast + (1 << kBits) - 1);
}

} // namespace kernweld_detail

/* `value` is of the lanes a and b. `total` gathers them. */
#define KW_OVER_LANES(name, Lane, parameters, second, total, value)                                                    \
  KW_EXTRA unsigned name parameters {                                                                                  \
    using L = Lane;                                                                                                    \
    unsigned result = 0;                                                                                               \
    for (unsigned i = 0; i < 4 / sizeof(L); i++) {                                                                     \
      int a = kernweld_detail::lane_of<L>(x, i), b = kernweld_detail::lane_of<L>(second, i);                           \
      result += total(value);                                                                                          \
    }                                                                                                                  \
    return result;                                                                                                     \
  }
#define KW_IN_ITS_LANE(value) (unsigned(value) & ~0u >> (32 - 8 * sizeof(L))) << 8 * sizeof(L) * i
#define KW_WIDTHS(name, sign, ...)                                                                                     \
  KW_OVER_LANES(__v##name##2, sign short, __VA_ARGS__) KW_OVER_LANES(__v##name##4, sign char, __VA_ARGS__)
#define KW_PACKED_ONE(name, value) KW_WIDTHS(name, signed, (unsigned x), 0, KW_IN_ITS_LANE, value)
#define KW_PACKED(name, sign, value) KW_WIDTHS(name, sign, (unsigned x, unsigned y), y, KW_IN_ITS_LANE, value)
#define KW_PACKED_SIGNS(name, value) KW_PACKED(name##s, signed, value) KW_PACKED(name##u, unsigned, value)
#define KW_PACKED_TEST(name, sign, op) KW_PACKED(cmp##name, sign, -(a op b)) KW_PACKED(set##name, sign, a op b)
#define KW_PACKED_ORDER(name, op) KW_PACKED_TEST(name##s, signed, op) KW_PACKED_TEST(name##u, unsigned, op)
#define KW_CLAMPED kernweld_detail::saturated<L>

KW_PACKED_ONE(abs, abs(a)) KW_PACKED_ONE(absss, KW_CLAMPED(abs(a))) KW_PACKED_ONE(neg, -a) KW_PACKED_ONE(negss, KW_CLAMPED(-a))
KW_PACKED(add, signed, a + b) KW_PACKED(addss, signed, KW_CLAMPED(a + b)) KW_PACKED(addus, unsigned, KW_CLAMPED(a + b))
KW_PACKED(sub, signed, a - b) KW_PACKED(subss, signed, KW_CLAMPED(a - b)) KW_PACKED(subus, unsigned, KW_CLAMPED(a - b))
KW_PACKED_SIGNS(min, min(a, b)) KW_PACKED_SIGNS(max, max(a, b)) KW_PACKED_SIGNS(absdiff, abs(a - b))
KW_PACKED_SIGNS(avg, (a + b + (a + b >= 0)) >> 1) KW_PACKED(haddu, unsigned, (a + b) >> 1)
KW_PACKED_TEST(eq, signed, ==) KW_PACKED_TEST(ne, signed, !=)
KW_PACKED_ORDER(lt, <) KW_PACKED_ORDER(le, <=) KW_PACKED_ORDER(gt, >) KW_PACKED_ORDER(ge, >=)
KW_WIDTHS(sads, signed, (unsigned x, unsigned y), y, abs, a - b) KW_WIDTHS(sadu, unsigned, (unsigned x, unsigned y), y, abs, a - b)

/* The instructions for dynamic programming: an extreme of three values or of a sum and a value, on a word or on its halves. A
 * form that ends in _relu gives no less than 0, and __vibmin and __vibmax say whether they chose their first operand. */
#define KW_DYNAMIC(extreme, kind, T, choose, add)                                                                      \
  KW_EXTRA T __vi##extreme##3_##kind(T a, T b, T c) { return choose(choose(a, b), c); }                                \
  KW_EXTRA T __viadd##extreme##_##kind(T a, T b, T c) { return choose(T(add(a, b)), c); }
#define KW_DYNAMIC_RELU(extreme, kind, T, choose, greater)                                                             \
  KW_EXTRA T __vi##extreme##_##kind##_relu(T a, T b) { return greater(choose(a, b), 0); }                              \
  KW_EXTRA T __vi##extreme##3_##kind##_relu(T a, T b, T c) { return greater(__vi##extreme##3_##kind(a, b, c), 0); }    \
  KW_EXTRA T __viadd##extreme##_##kind##_relu(T a, T b, T c) { return greater(__viadd##extreme##_##kind(a, b, c), 0); }
#define KW_WRAPPING_SUM(a, b) unsigned(a) + unsigned(b)
#define KW_DYNAMIC_SIGN(extreme, sign, T)                                                                              \
  KW_DYNAMIC(extreme, sign##32, T, extreme, KW_WRAPPING_SUM)                                                           \
  KW_DYNAMIC(extreme, sign##16x2, unsigned, __v##extreme##sign##2, __vadd2)                                            \
  KW_EXTRA T __vib##extreme##_##sign##32(T a, T b, bool *isFirst) { return *isFirst = extreme(a, b) == a, extreme(a, b); } \
  KW_EXTRA unsigned __vib##extreme##_##sign##16x2(unsigned a, unsigned b, bool *isHighFirst, bool *isLowFirst) {       \
    unsigned chosen = __v##extreme##sign##2(a, b);                                                                     \
    return *isHighFirst = (chosen ^ a) >> 16 == 0, *isLowFirst = (chosen ^ a) << 16 == 0, chosen;                      \
  }
#define KW_DYNAMIC_EXTREME(extreme)                                                                                    \
  KW_DYNAMIC_SIGN(extreme, s, int) KW_DYNAMIC_SIGN(extreme, u, unsigned)                                               \
  KW_DYNAMIC_RELU(extreme, s32, int, extreme, max) KW_DYNAMIC_RELU(extreme, s16x2, unsigned, __v##extreme##s2, __vmaxs2)
KW_DYNAMIC_EXTREME(min) KW_DYNAMIC_EXTREME(max)

#define KW_DOT(name, instruction, T, Pair, Four, types)                                                                \
  KW_EXTRA T name(T a, T b, T sum) {                                                                                   \
    asm(instruction types " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));                                            \
    return sum;                                                                                                        \
  }                                                                                                                    \
  KW_EXTRA T name(Pair a, Four b, T sum) { return name(__builtin_bit_cast(T, a), __builtin_bit_cast(T, b), sum); }
#define KW_DOTS(name, instruction, Pair)                                                                               \
  KW_DOT(name, instruction, int, Pair, char4, ".s32.s32") KW_DOT(name, instruction, unsigned, u##Pair, uchar4, ".u32.u32")
KW_DOTS(__dp4a, "dp4a", char4) KW_DOTS(__dp2a_lo, "dp2a.lo", short2) KW_DOTS(__dp2a_hi, "dp2a.hi", short2)
