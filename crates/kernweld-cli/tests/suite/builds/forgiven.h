// What nvcc takes and clang by itself does not.
#pragma once
#include "expect.h"

#include <cinttypes>

struct Sink {};
template <class T> int operator<<(Sink, T value) { return value; }

struct Twice {
  template <class T = int> static __device__ int of(int x) { return 2 * x; }
};
template <class T> __device__ int call(int x) { return T::template of(x); }

// It never gives the result that it promises.
__device__ int mark(int *word) { *word = 5; }

__global__ void loosely_written(int *out, float *same, short *also) {
  __device__ __shared__ int shared;
  unsigned lane;
  asm("mov.u32 %0, %laneid;" : "=r"(lane));
#pragma unroll /* It's not "for" anything. */
  if (lane != 3) return;
  asm("{ .reg .pred %p; setp.eq.u32 %p, %1, 3;" // Nor is this: %p
      "mov.u32 %0, %%laneid; @%p mov.u32 %0, 1000; }"
      : "=r"(shared)
      : "r"(lane));
  out[0] = call<Twice>(shared);
  out[1] = 1, same[1] = 2, out[2] = out[1];
  out[3] = 0, also[6] = 7, out[4] = out[3];
  mark(out + 5);
}

void source_is_read_as_nvcc_reads_it() {
  int *out, found[6];
  char text[16];
  OK(cudaMalloc(&out, sizeof found));
  loosely_written << <1,
      32 >> > (out, (float *)out, (short *)out);
  OK(cudaMemcpy(found, out, sizeof found, cudaMemcpyDeviceToHost));
  EXPECT(found[0] == 2000 && found[2] == 0x4000'0000 && found[4] == 7 && found[5] == 5);
  EXPECT(snprintf(text, sizeof text, "%"PRIu64, uint64_t(123)) == 3);

  // These only look alike.
  EXPECT(operator<< <int>(Sink(), 4) == 4 && "<< <"[2] == ' ' && R"x(" << <)x"[4] == ' ' && __LINE__ == 45);
#define ASSEMBLY asm
  EXPECT(snprintf(text, sizeof text, "%s", out ? "abc" : "") == 3);
}
