/* Asynchronous copies from global to shared memory. Each is made at once, so there is never one to wait for. */
#pragma once
#pragma GCC system_header

#include "cuda_runtime.h"

#ifdef KW_HAS_KERNELS
/* `bytes` is 4, 8 or 16, and both addresses are multiples of it. The last `zeros` bytes are not read. */
KW_DEVICE void __pipeline_memcpy_async(void *to, const void *from, size_t bytes, size_t zeros = 0) {
  if (zeros) memcpy(to, from, bytes - zeros), memset((char *)to + bytes - zeros, 0, zeros);
  else if (bytes == 16) memcpy(__builtin_assume_aligned(to, 16), __builtin_assume_aligned(from, 16), 16);
  else if (bytes == 8) memcpy(__builtin_assume_aligned(to, 8), __builtin_assume_aligned(from, 8), 8);
  else memcpy(__builtin_assume_aligned(to, 4), __builtin_assume_aligned(from, 4), 4);
}
KW_DEVICE void __pipeline_commit() {}
KW_DEVICE void __pipeline_wait_prior(size_t) {}
#endif
