/* Arithmetic and conversions with a stated rounding: _rn to nearest, _rz towards zero, _ru up and _rd down. They are
 * written in PTX, so that the optimiser neither contracts nor approximates them, whatever the flags. */
#pragma once

#define KW_INSTRUCTION(To, to, name, parameters, text, ...)                                                            \
  KW_DEVICE To name parameters {                                                                                       \
    To result;                                                                                                         \
    asm(text ";" : "=" to(result) : __VA_ARGS__);                                                                      \
    return result;                                                                                                     \
  }

#define KW_ROUNDED_ARITHMETIC(T, c, type, prefix, fused, suffix, mode)                                                 \
  KW_INSTRUCTION(T, c, prefix##add_##suffix, (T x, T y), "add." mode type " %0, %1, %2", c(x), c(y))                   \
  KW_INSTRUCTION(T, c, prefix##sub_##suffix, (T x, T y), "sub." mode type " %0, %1, %2", c(x), c(y))                   \
  KW_INSTRUCTION(T, c, prefix##mul_##suffix, (T x, T y), "mul." mode type " %0, %1, %2", c(x), c(y))                   \
  KW_INSTRUCTION(T, c, prefix##div_##suffix, (T x, T y), "div." mode type " %0, %1, %2", c(x), c(y))                   \
  KW_INSTRUCTION(T, c, prefix##rcp_##suffix, (T x), "rcp." mode type " %0, %1", c(x))                                  \
  KW_INSTRUCTION(T, c, prefix##sqrt_##suffix, (T x), "sqrt." mode type " %0, %1", c(x))                                \
  KW_INSTRUCTION(T, c, fused##_##suffix, (T x, T y, T z), "fma." mode type " %0, %1, %2, %3", c(x), c(y), c(z))

#define KW_ROUNDED_PAIR(T, c, type, word, Integer, integerConstraint, integerType, suffix, mode)                       \
  KW_INSTRUCTION(Integer, integerConstraint, __##T##2##word##_##suffix, (T x),                                         \
                 "cvt." mode "i" integerType type " %0, %1", c(x))                                                     \
  KW_INSTRUCTION(T, c, __##word##2##T##_##suffix, (Integer x), "cvt." mode type integerType " %0, %1",                 \
                 integerConstraint(x))

#define KW_ROUNDED_FOR(T, c, type, prefix, fused, suffix, mode)                                                        \
  KW_ROUNDED_ARITHMETIC(T, c, type, prefix, fused, suffix, mode)                                                       \
  KW_ROUNDED_PAIR(T, c, type, int, int, "r", ".s32", suffix, mode)                                                     \
  KW_ROUNDED_PAIR(T, c, type, uint, unsigned, "r", ".u32", suffix, mode)                                               \
  KW_ROUNDED_PAIR(T, c, type, ll, long long, "l", ".s64", suffix, mode)                                                \
  KW_ROUNDED_PAIR(T, c, type, ull, unsigned long long, "l", ".u64", suffix, mode)

#define KW_ROUNDED(suffix, mode)                                                                                       \
  KW_ROUNDED_FOR(float, "f", ".f32", __f, __fmaf, suffix, mode)                                                        \
  KW_ROUNDED_FOR(double, "d", ".f64", __d, __fma, suffix, mode)                                                        \
  KW_INSTRUCTION(float, "f", __double2float_##suffix, (double x), "cvt." mode ".f32.f64 %0, %1", "d"(x))

KW_ROUNDED(rn, "rn")
KW_ROUNDED(rz, "rz")
KW_ROUNDED(ru, "rp")
KW_ROUNDED(rd, "rm")

KW_DEVICE float __frsqrt_rn(float x) { return float(__drcp_rn(__dsqrt_rn(x))); }
