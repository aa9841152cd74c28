/* nvcuda::wmma: a warp's matrix products, on tensor cores. 8-bit integers need -arch=sm_75, and bfloat16, tf32 and double sm_80. */
#pragma once
#pragma GCC system_header

#include "cuda_bf16.h"

#include <hip/hide_macros.h>

#ifdef KW_HAS_KERNELS
namespace nvcuda {
namespace wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

namespace precision {
struct tf32;
}

/* One lane's part of a matrix. Which elements it has is for the device to say. */
template <class Use, int m, int n, int k, class T, class Layout = void> struct fragment {
  using element_type = T;
  using storage_element_type = typename std::conditional<std::is_same<T, precision::tf32>::value, float, T>::type;
  enum {
    /* An operand of halves repeats itself to fill eight registers. */
    num_elements = std::is_same<Use, accumulator>::value ? m * n / 32
                   : std::is_same<T, __half>::value      ? 16
                   : std::is_same<Use, matrix_a>::value  ? m * k / 32
                                                         : k * n / 32,
    num_storage_elements = num_elements
  };
  alignas(8) storage_element_type x[num_elements];
};

template <class Use, int m, int n, int k, class T, class Layout>
KW_DEVICE void fill_fragment(fragment<Use, m, n, k, T, Layout> &part,
                             const typename fragment<Use, m, n, k, T, Layout>::storage_element_type &value) {
  for (auto &element : part.x) element = value;
}

KW_EXTRA float __float_to_tf32(float value) { return __uint_as_float(__nvvm_f2tf32_rna(value)); }

/* Clang's builtins take registers of type `Word`, and a layout as a constant: 1 for columns. */
#define KW_IS_COLUMNS(Layout) std::is_same<Layout, col_major>::value
#define KW_OPERAND(Use, shape, T, Stored, Word, load)                                                                  \
  template <class Layout>                                                                                              \
  KW_DEVICE void load_matrix_sync(fragment<Use, KW_LIST shape, T, Layout> &part, const Stored *from, unsigned pitch) { \
    Word words[sizeof part / sizeof(Word)];                                                                            \
    load(words, (const Word *)from, pitch, KW_IS_COLUMNS(Layout));                                                     \
    memcpy(part.x, words, sizeof part.x);                                                                              \
  }
#define KW_OPERANDS(shape, T, Stored, Word, loadA, loadB)                                                              \
  KW_OPERAND(matrix_a, shape, T, Stored, Word, loadA) KW_OPERAND(matrix_b, shape, T, Stored, Word, loadB)

#define KW_ACCUMULATOR(shape, T, Word, load, store)                                                                    \
  KW_EXTRA void load_matrix_sync(fragment<accumulator, KW_LIST shape, T> &part, const T *from, unsigned pitch,         \
                                 layout_t layout) {                                                                    \
    Word words[sizeof part / sizeof(Word)];                                                                            \
    layout ? load(words, (const Word *)from, pitch, 1) : load(words, (const Word *)from, pitch, 0);                    \
    memcpy(part.x, words, sizeof part.x);                                                                              \
  }                                                                                                                    \
  KW_EXTRA void store_matrix_sync(T *to, const fragment<accumulator, KW_LIST shape, T> &part, unsigned pitch,          \
                                  layout_t layout) {                                                                   \
    Word words[sizeof part / sizeof(Word)];                                                                            \
    memcpy(words, part.x, sizeof part.x);                                                                              \
    layout ? store((Word *)to, words, pitch, 1) : store((Word *)to, words, pitch, 0);                                  \
  }

/* Only integers saturate. */
#define KW_PRODUCT(shape, D, DWord, T, Word, C, CWord, multiply)                                                       \
  template <class LayoutA, class LayoutB>                                                                              \
  KW_DEVICE void mma_sync(fragment<accumulator, KW_LIST shape, D> &d, const fragment<matrix_a, KW_LIST shape, T, LayoutA> &a, \
                          const fragment<matrix_b, KW_LIST shape, T, LayoutB> &b,                                      \
                          const fragment<accumulator, KW_LIST shape, C> &c, bool saturates = false) {                  \
    constexpr int layouts = 2 * KW_IS_COLUMNS(LayoutA) + KW_IS_COLUMNS(LayoutB);                                       \
    Word left[sizeof a / sizeof(Word)], right[sizeof b / sizeof(Word)];                                                \
    CWord sum[sizeof c / sizeof(CWord)];                                                                               \
    DWord result[sizeof d / sizeof(DWord)];                                                                            \
    memcpy(left, a.x, sizeof a.x), memcpy(right, b.x, sizeof b.x), memcpy(sum, c.x, sizeof c.x);                       \
    if (saturates) multiply(result, left, right, sum, layouts, std::is_same<D, int>::value);                           \
    else multiply(result, left, right, sum, layouts, 0);                                                               \
    memcpy(d.x, result, sizeof d.x);                                                                                   \
  }

#define KW_BYTES(shape, name, T, type)                                                                                 \
  KW_OPERANDS(shape, T, T, int, __imma_##name##_ld_a_##type, __imma_##name##_ld_b_##type)                              \
  KW_PRODUCT(shape, int, int, T, int, int, int, __imma_##name##_mma_##type)

#define KW_SHAPE(shape, name)                                                                                          \
  KW_ACCUMULATOR(shape, __half, int, __hmma_##name##_ld_c_f16, __hmma_##name##_st_c_f16)                               \
  KW_ACCUMULATOR(shape, float, float, __hmma_##name##_ld_c_f32, __hmma_##name##_st_c_f32)                              \
  KW_ACCUMULATOR(shape, int, int, __imma_##name##_ld_c, __imma_##name##_st_c_i32)                                      \
  KW_OPERANDS(shape, __half, __half, int, __hmma_##name##_ld_a, __hmma_##name##_ld_b)                                  \
  KW_PRODUCT(shape, __half, int, __half, int, __half, int, __hmma_##name##_mma_f16f16)                                 \
  KW_PRODUCT(shape, __half, int, __half, int, float, float, __hmma_##name##_mma_f16f32)                                \
  KW_PRODUCT(shape, float, float, __half, int, __half, int, __hmma_##name##_mma_f32f16)                                \
  KW_PRODUCT(shape, float, float, __half, int, float, float, __hmma_##name##_mma_f32f32)                               \
  KW_OPERANDS(shape, __nv_bfloat16, __nv_bfloat16, int, __mma_bf16_##name##_ld_a, __mma_bf16_##name##_ld_b)            \
  KW_PRODUCT(shape, float, float, __nv_bfloat16, int, float, float, __mma_bf16_##name##_mma_f32)                       \
  KW_BYTES(shape, name, signed char, s8) KW_BYTES(shape, name, unsigned char, u8)

KW_SHAPE((16, 16, 16), m16n16k16)
KW_SHAPE((32, 8, 16), m32n8k16)
KW_SHAPE((8, 32, 16), m8n32k16)

KW_ACCUMULATOR((16, 16, 8), float, float, __mma_tf32_m16n16k8_ld_c, __mma_m16n16k8_st_c_f32)
KW_OPERANDS((16, 16, 8), precision::tf32, float, int, __mma_tf32_m16n16k8_ld_a, __mma_tf32_m16n16k8_ld_b)
KW_PRODUCT((16, 16, 8), float, float, precision::tf32, int, float, float, __mma_tf32_m16n16k8_mma_f32)

KW_ACCUMULATOR((8, 8, 4), double, double, __dmma_m8n8k4_ld_c, __dmma_m8n8k4_st_c_f64)
KW_OPERANDS((8, 8, 4), double, double, double, __dmma_m8n8k4_ld_a, __dmma_m8n8k4_ld_b)
KW_PRODUCT((8, 8, 4), double, double, double, double, double, double, __dmma_m8n8k4_mma_f64)

#undef KW_OPERAND

} // namespace wmma
} // namespace nvcuda
#endif

KW_RESTORE_MACROS
