/* What every HIP source sees before its first line, as under hipcc: the qualifiers, and the C library for devices. */
#pragma once
/* A build may name this folder with -I, and is not to be warned about it. */
#pragma clang system_header

#include "../hide_macros.h"

#include "../hip_common.h"

#include <stddef.h>

/* These come first, because any C++ header may bring in clang's operator new for devices, which calls them. */
extern "C" {
__device__ int printf(const char *, ...);
__device__ int vprintf(const char *, const char *);
__device__ void *malloc(size_t);
__device__ void free(void *);
__device__ void __assertfail(const char *condition, const char *file, unsigned line, const char *function, size_t);
}

#include "math.h"
#include "ordered_atomics.h"

#include <assert.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

KW_DEVICE __attribute__((noreturn)) void __trap() { __builtin_trap(); }
KW_DEVICE __attribute__((noreturn)) void abort() { __trap(); }
KW_DEVICE void __assert_fail(const char *condition, const char *file, unsigned line, const char *function) {
  __assertfail(condition, file, line, function, sizeof(char));
}
KW_DEVICE void *memcpy(void *to, const void *from, size_t bytes) { return __builtin_memcpy(to, from, bytes); }
KW_DEVICE void *memset(void *to, int byte, size_t bytes) { return __builtin_memset(to, byte, bytes); }

KW_DEVICE long long clock64() { return __nvvm_read_ptx_sreg_clock64(); }
KW_DEVICE clock_t clock() { return clock64(); }
/* Nanoseconds. */
KW_DEVICE long long wall_clock64() {
  long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}
KW_DEVICE void __nanosleep(unsigned nanoseconds) { asm volatile("nanosleep.u32 %0;" ::"r"(nanoseconds)); }
/* AMD's unit is 64 cycles. */
#define __builtin_amdgcn_s_sleep(units) __nanosleep(32 * (units))

namespace std {
using ::abort;
using ::clock;
using ::free;
using ::malloc;
using ::memcpy;
using ::memset;
using ::printf;
} // namespace std

#ifdef KW_DEVICE_SYMBOLS
/* Under -fgpu-rdc, the device's symbols have twins for the host's linker to resolve. */
asm(".pushsection .kernweld_device_symbols, \"awR\";" KW_DEVICE_SYMBOLS ".popsection");
#endif

#include <algorithm>
#include <new>

/* What clang calls to multiply and divide complex numbers. */
#include <__clang_cuda_complex_builtins.h>

KW_RESTORE_MACROS
