#include <cstdio>
#define KERNEL(name) extern "C" __global__ void name(int *cell)

KERNEL(step) { *cell += 1; }
KERNEL(scale) { *(float *)cell = *(float *)cell * 1.7f; }
KERNEL(sum) { for (int i = 1; i < cell[0]; i++) cell[-1] += cell[i]; }
KERNEL(pause) { for (long long start = clock64(); clock64() - start < *cell;) {} }
KERNEL(poll) { while (!*(volatile int *)cell) {} }
KERNEL(poll_for_a_time) { for (long long start = clock64(); !*(volatile int *)cell && clock64() - start < 1000;) {} }
KERNEL(poll_with_atomics) { while (!atomicAdd(cell, 0)) {} }
KERNEL(lock) { while (atomicCAS(cell, 0, 1)) {} }

__device__ __noinline__ int look(int *cell) { return *(volatile int *)cell + (clock() & 0); }
KERNEL(poll_in_a_call) { while (!look(cell)) {} }

KERNEL(retry) {
  for (int seen = *cell, expected = ~seen; seen != expected;) expected = seen, seen = atomicCAS(cell, expected, expected * 3);
}
