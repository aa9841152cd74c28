#include "project.h"

// main.cpp has a kernel and a variable of the same names.
static __device__ int operand = FACTOR;
static __global__ void apply(int *value) { *value *= operand++; }

void scale(int *value) { apply<<<1, 1>>>(value); }
