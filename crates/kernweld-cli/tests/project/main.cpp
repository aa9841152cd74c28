#include "project.h"

static __device__ int operand = 6;
static __global__ void apply(int *value) { *value = operand++; }

int main() {
  int *value;
  if (hipMalloc(&value, sizeof *value) != hipSuccess) return 1;
  apply<<<1, 1>>>(value);
  scale(value);
  printf("%d from 3 files\n", fetch(value));
}
