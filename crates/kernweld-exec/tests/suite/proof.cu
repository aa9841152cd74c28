// Kernels for the first-use check. `proof.ptx` is what `clang -O2 --cuda-device-only --cuda-gpu-arch=sm_70 -nocudainc
// -nocudalib -S` makes of this file, less its comments. Each runs as one block of 64 threads.
#define KERNEL extern "C" __attribute__((global)) void
#define I __nvvm_read_ptx_sreg_tid_x()

__attribute__((device)) unsigned turns;

// Through shared memory, a loop and a variable, to two outputs.
KERNEL mix(unsigned *to, unsigned *from) {
  __attribute__((shared)) unsigned staged[64];
  staged[I] = from[I];
  __syncthreads();
  unsigned sum = turns;
#pragma nounroll
  for (int i = 0; i <= I; i++) sum = 3 * sum + staged[i];
  __syncthreads();
  if (I == 0) turns++;
  to[I] = sum + 1;
}

// Writes the same bytes at every launch, to two places.
KERNEL settle(unsigned *to, unsigned *from) {
  unsigned value = from[I & 31];
  to[I] = value + 7;
  from[32 + (I & 31)] = 5;
}

KERNEL idle(unsigned *to, unsigned *from) {
  if (from[I] == 99) to[I] += 1;
}

// Its output is known only from a pointer in memory.
KERNEL follow(unsigned **to, unsigned *from) { to[0][I] += from[I] + 1; }

KERNEL total(float *to, unsigned *from) {
  __nvvm_atom_add_gen_f(to, 1.0f / (I + 3));
  from[I] += 1;
}

KERNEL queue(unsigned *to, unsigned *from) { to[__nvvm_atom_add_gen_i((int *)from, 1) & 63] = I + 1; }

KERNEL await(unsigned *to, volatile unsigned *from) {
  while (*from == 99) {}
  to[I] += 1;
}
