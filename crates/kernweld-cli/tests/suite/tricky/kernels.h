// Kernels written to mislead the graph compiler. Each is free of races, so it has one right answer.
//
// `out`, `x` and `y` never overlap, and each has about 4,096 words after it and 64 before. A launch has at most 2,048 threads
// in a row, `n` is from 1 to that many, and `k` is from 0 to 15.
#pragma once
#include <hip/hip_runtime.h>

using Word = unsigned;
using Kernel = void (*)(Word *, const Word *, const Word *, int, int);

struct Listed {
  const char *name;
  Kernel kernel;
  /// Its blocks must be whole warps.
  bool needs_warps;
};
static std::vector<Listed> kernels;

#define LISTED(name, needs_warps, ...)                                                                                 \
  __global__ void name(Word *out, const Word *x, const Word *y, int n, int k);                                         \
  static const bool name##_listed = (kernels.push_back({#name, name, needs_warps}), true);                             \
  __global__ void __VA_ARGS__ name(Word *out, const Word *x, const Word *y, int n, int k)
#define KERNEL(name, ...) LISTED(name, false, __VA_ARGS__)
#define WARP_KERNEL(name) LISTED(name, true)

#define T int(threadIdx.x)
#define I int(blockIdx.x * blockDim.x + threadIdx.x)
#define ALL int(gridDim.x * blockDim.x)

const int REGION = 4096 + 256;
__device__ Word table[REGION];
__constant__ Word constants[16];

// Each thread keeps to its own element.
KERNEL(mix) {
  if (I < n) out[I] = out[I] * 3 + x[I] + k;
}
KERNEL(overwrite) {
  if (I < n) out[I] = x[I] ^ y[I] >> k;
}
KERNEL(sometimes) {
  if (I < n && x[I] & 1) out[I] = y[I] + 1;
}
KERNEL(read_only) {
  if (I < n) out[I] += __ldg(x + I) + constants[k];
}
KERNEL(unchecked, __launch_bounds__(256)) { out[I] += x[I] + gridDim.x + blockDim.x; }
KERNEL(atomic_own) {
  if (I < n) out[I] = atomicAdd(out + I, x[I]) * 5 + out[I];
}
KERNEL(punned) {
  if (I >= n) return;
  out[I] += x[I];
  reinterpret_cast<signed char *>(out + I)[k & 3] = k - 8;
  out[I] ^= reinterpret_cast<const short *>(y + I)[1];
}
KERNEL(signed_bytes) {
  if (I < n) ((signed char *)out)[I] = ((signed char *)out)[I] / 3 + (((const signed char *)x)[I] >> 2);
}
KERNEL(unsigned_bytes) {
  if (I < n) ((unsigned char *)out)[I] = ((unsigned char *)out)[I] / 3 + ((const unsigned char *)x)[I] + 200;
}
KERNEL(aligned_down) {
  auto *to = (uint2 *)(size_t(out) & ~size_t(7));
  auto *from = (const uint4 *)((size_t(x) + 15) / 16 * 16);
  if (I < n / 2) to[I] = {from[I].x + to[I].y, from[I].w};
}

// Addresses that are easy to get wrong.
KERNEL(reversed) {
  if (I < n) out[n - 1 - I] += x[I];
}
KERNEL(neighbours) {
  if (I < n) out[I] = x[I - 1 - k] + x[I + k] * 3 + y[max(I - 1, 0)] + y[min(I + 1, n - 1)];
}
KERNEL(wraps_around) {
  Word at = Word(I) + 0xfffffff0u + k;
  if (at < Word(n)) out[at] += x[Word(at + 16)];
}
KERNEL(wraps_narrow) {
  if (I < n) out[I] += x[(unsigned char)(I * 7 + k)] + y[(signed char)(I + 100) / 2] + x[short(I * 1000) & 0xfff];
}
KERNEL(wraps_wide) {
  size_t at = size_t(I) - size_t(k);
  if (at < size_t(n)) out[at] ^= x[at * size_t(-1) + n];
}
KERNEL(negative_division) {
  if (I < n) out[I] += x[(I - 40) / (k + 1)] + y[(I - 500) % 37] + y[(I - 63) >> 1];
}
KERNEL(bit_games) {
  if (I < n) out[I ^ k] += x[__brev(I) >> 21] + y[I | k] + y[I & -I] + x[__popc(I) * 100] + y[abs(I - n / 2)];
}
KERNEL(rotated) {
  if (I < n) out[(I + k * 33) % n] += x[I * 17 % n];
}
KERNEL(transposed) {
  int width = k + 1, height = n / width;
  if (I < width * height) out[I % width * height + I / width] = x[I] + 1;
}
KERNEL(hashed) {
  if (I < n) out[I] += x[Word(I + k) * 2654435761u >> 20] + y[__umulhi(Word(I) << 21, n)];
}
KERNEL(either_side) {
  if (I < k || I >= n - k && I != n) out[I] += (I & 1 ? x : y)[I];
}
KERNEL(gather) {
  if (I < n) out[I] += x[y[I] % n] + x[int(y[I]) >> 27];
}
KERNEL(scatter) {
  if (I < n) atomicAdd(out + x[I] % (k + 1), y[I]);
}
KERNEL(by_difference) {
  ptrdiff_t apart = (const char *)y - (const char *)x;
  if (I < n) out[I] += *(const Word *)(size_t(x + I) + (x[I] & 1) * apart);
}
KERNEL(through_float) {
  if (I < n) out[I] += x[int(I * 0.37f * (k & 3))];
}
KERNEL(into_a_variable) {
  if (I < n) atomicXor(&table[64 + k], I);
}

// Loops.
KERNEL(striding) {
  for (size_t at = I; at < n * 2; at += ALL) out[at] += x[at] + 1;
}
KERNEL(striding_down) {
  for (Word at = n - 1 - I; at < Word(n); at -= ALL) out[at] = out[at] * 5 + x[at];
}
KERNEL(walks_a_pointer) {
  if (I >= n) return;
  Word sum = 0;
  for (const Word *at = x + I + k; at != x + I - 3; at--) sum = sum * 3 + *at;
  out[I] = sum;
}
KERNEL(doubling) {
  if (I >= n) return;
  int step = 1;
  do out[I] += x[I + step];
  while ((step *= 2) < k * 20);
  out[I] ^= y[step];
}
KERNEL(searches) {
  int at = I;
  while (at < n && x[at] & 3) at++;
  if (I < n) out[I] += y[at];
}
KERNEL(triangle) {
  if (I >= n) return;
  for (int row = 0; row < k; row++) {
    for (int column = row; column <= I % 8; column++) {
      if (column == 5) break;
      out[I] += x[row * 64 + column];
    }
  }
}
KERNEL(swaps_pointers) {
  for (int round = 0; round < k && I < n; round++) {
    out[I] = out[I] * 3 + x[I];
    const Word *other = x;
    x = y, y = other;
  }
}
KERNEL(serial_scan) {
  if (I == k % ALL) {
    for (int at = 1; at < min(n, 70); at++) out[at] += out[at - 1];
  }
}

// Calls and local memory.
struct Pair {
  Word *to;
  const Word *from;
};
__device__ __noinline__ Pair advanced(Pair pair, int by) { return {pair.to + by, pair.from + by}; }
__device__ __noinline__ void add_to(Word *to, const Word *from) {
  if (*from & 2) return;
  *to += *from + threadIdx.x + blockIdx.x;
}
__device__ Word recursive(const Word *from, int depth) { return depth ? recursive(from + 1, depth - 1) * 3 ^ *from : 1; }

KERNEL(calls) {
  if (I >= n) return;
  Pair pair = advanced({out, x}, I);
  Word local = k;
  add_to(&local, y + I);
  add_to(pair.to, pair.from);
  add_to(pair.to, &local);
}
KERNEL(recurses) {
  if (I < n) out[I] += recursive(x + I, k & 3);
}
KERNEL(local_array) {
  Word counts[8] = {};
  const Word *sources[] = {x, y, counts};
  if (I >= n) return;
  for (int at = 0; at <= k; at++) counts[x[I + at] & 7] += at + 1;
  out[I] += counts[k & 7] + sources[y[I] % 3][I & 7];
}
KERNEL(switches) {
  if (I >= n) return;
  switch (x[I] & 7) {
  case 0: return;
  case 1: out[I] = y[I + 1]; break;
  case 2: out[I] += y[I - 1];
  case 3: out[I] *= 7; break;
  case 5: out[I] = y[0]; break;
  }
}

// Blocks and warps.
KERNEL(shifts_in_place) {
  Word next = out[blockIdx.x * blockDim.x + (T + 1) % blockDim.x];
  __syncthreads();
  out[I] = next + k;
}
KERNEL(returns_before_a_barrier) {
  __shared__ Word tile[256];
  if (I >= n) return;
  tile[T] = x[I];
  __syncthreads();
  out[I] += tile[T / 2];
}
KERNEL(warps_return_one_by_one) {
  __shared__ Word tile[256];
  tile[T] = x[I];
  for (int half = 128; half >= 1; half /= 2) {
    __syncthreads();
    if (T / 32 * 32 >= half) return;
    if (T < half && T + half < blockDim.x) tile[T] += tile[T + half];
  }
  if (T == 0) out[blockIdx.x] += tile[0];
}
KERNEL(blocks_disagree) {
  extern __shared__ Word dynamic[];
  for (int round = 0; round < blockIdx.x % 3; round++) {
    dynamic[T] = out[I] + round;
    __syncthreads();
    out[I] = dynamic[blockDim.x - 1 - T];
    __syncthreads();
  }
}
KERNEL(returns_on_data) {
  __shared__ Word first;
  if (x[blockIdx.x] & 1) return;
  if (T == 0) first = y[I];
  __syncthreads();
  out[I] += first;
}
KERNEL(counts_at_barriers) {
  out[I] += __syncthreads_count(x[I] & 1) + 1000 * __syncthreads_and(T < 200) + 2000 * __syncthreads_or(T == 70);
}
KERNEL(much_shared) {
  __shared__ Word big[11000];
  __shared__ char odd[3];
  extern __shared__ Word dynamic[];
  big[T * 42] = x[I], dynamic[T] = y[I];
  if (T == 0) odd[2] = k;
  __syncthreads();
  const Word *either = k & 1 ? big + T / 2 * 42 : k & 2 ? x + I : dynamic;
  out[I] += *either + odd[2] + dynamic[blockDim.x - 1];
}
KERNEL(shared_atomics) {
  __shared__ Word bins[4];
  if (T < 4) bins[T] = 0;
  __syncthreads();
  atomicAdd(bins + (x[I] & 3), y[I]);
  __syncthreads();
  if (T < 4) out[blockIdx.x * 4 + T] ^= bins[T];
}
KERNEL(lanes) { out[I] += __lane_id(); }
WARP_KERNEL(shuffles) {
  Word value = I < n ? x[I] : 0;
  for (int step = 16; step > 0; step /= 2) value += __shfl_xor(value, step);
  if (T % 32 == k) out[I / 32] += value;
}
WARP_KERNEL(half_a_warp_votes) {
  if (T % 32 >= 16) return;
  out[I] += __ballot_sync(0xffff, x[I] & 1) + __shfl_sync(0xffff, out[I], k);
}
WARP_KERNEL(warp_exchanges_in_place) {
  Word other = out[I ^ 1];
  __syncwarp();
  out[I] = other + T;
}

// Other signatures.
__global__ void in_three_dimensions(Word *out, const Word *x, int width, int height) {
  int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  int slice = blockIdx.z * blockDim.z + threadIdx.z, at = (slice * height + row) * width + column;
  if (column < width && row < height) out[at] = out[at] * 3 + x[at + (row ? -width : 0)] + __lane_id();
}

struct __attribute__((packed)) Packed {
  char tag;
  Word *out;
  short shift;
  const Word *sources[3];
  Word low, high;
};
__global__ void packed_arguments(Packed packed, bool which, unsigned char n) {
  auto *joined = (const Word *)(size_t(packed.high) << 32 | packed.low);
  if (I < n) packed.out[I + packed.shift] += (which ? packed.sources[I % 3] : joined)[I] + packed.tag;
}

__global__ void strided(Word *out, const Word *x, long stride, size_t n) {
  if (size_t(I) < n) out[I * stride] += x[I];
}
__global__ void between(Word *begin, Word *end, const Word *optional) {
  for (Word *at = begin + I; at < end; at += ALL) *at = *at * 3 + (optional ? optional[at - begin] : 1);
}
__global__ void at_a_distance(Word *base, ptrdiff_t bytes, int n) {
  if (I < n) *(Word *)(size_t(base + I) + bytes) += base[I];
}
__global__ void store_pointer(Word **slot, Word *pointer) { *slot = pointer; }
__global__ void follow_pointer(Word **slot, int n) {
  if (I < n) (*slot)[I] += I;
}

// Others may watch these, or be watched by them.
__global__ void store_volatile(volatile Word *word) { *word = 1; }
__global__ void set_flag(Word *flag) { atomicExch(flag, 1); }
__global__ void count_after_a_fence(Word *count) { __threadfence(), atomicAdd(count, 1); }
__global__ void take_a_ticket(Word *count) {
  asm volatile("atom.acq_rel.gpu.add.u32 %0, [%1], 1;" : "=r"(count[1]) : "l"(count) : "memory");
}
__global__ void multiply_atomically(Word *product) {
  Word seen = 0, assumed;
  do assumed = seen;
  while ((seen = atomicCAS(product, assumed, assumed * 3)) != assumed);
}

// Fusing these must not contract a product with a sum, nor fold an approximation.
__global__ void multiply(float *values, float by, int n) {
  if (I < n) values[I] *= by;
}
__global__ void add(float *values, float term, int n) {
  if (I < n) values[I] += term;
}
__global__ void approximate(float *values, float by, int n) {
  if (I < n) values[I] = __fdividef(values[I], by) + __expf(-by) * rsqrtf(by) + float(double(values[I]) / 3 * by);
}
