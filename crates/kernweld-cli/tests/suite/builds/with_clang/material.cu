#include "shared.h"

__device__ int stiffness = 1;
__managed__ int tallies[3] = {5, 6, 7};
__device__ int *last_tally = &tallies[2];

static __device__ int own = 20;
static __device__ __noinline__ int hidden() { return own++; }
static __global__ void step() { *last_tally += hidden(); }

__device__ int force(int stretch) { return twice(stiffness * stretch) + hidden(); }

void step_material() { step<<<1, 1>>>(); }
