// Graph 1 reaches memory in every way that a recording must keep. With `fault`, it then fails.
#include "../device/check.h"

struct Cell { Cell *next; int value; };

__device__ int total = 1;
__device__ int *far;
__constant__ int scale;

// Follows pointers that only memory holds, and leaves a new one behind.
__global__ void walk(Cell *cell, Cell **last, const int *end, int *scratch) {
  for (; cell; cell = cell->next) total += cell->value * scale + end[-1] + *far + *scratch, *last = cell;
}
__global__ void approximate(float *x) { *x = __sinf(*x); }
__global__ void fail() { __trap(); }

int main(int argc, char **) {
  Cell *list = nullptr, **last = to_device(std::vector<Cell *>(1));
  for (int value : {1, 2, 3}) list = to_device(std::vector<Cell>{{list, value}});
  int *grid = to_device(std::vector<int>(64)), *distant = to_device(std::vector<int>{4, 5}) + 1, ten = 10, *scratch;
  float *angle = to_device(std::vector<float>{0});
  require(hipMemcpyToSymbol(far, &distant, sizeof distant));
  require(hipMemcpyToSymbol(scale, &ten, sizeof ten));
  std::vector<int> in(8, 100), out(8);

  hipStream_t stream;
  require(hipStreamCreate(&stream));
  hipGraphExec_t executables[2];
  for (int number : {0, 1}) {
    hipGraph_t graph;
    require(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    approximate<<<1, 1, 0, stream>>>(angle);
    if (number == 1) {
      require(hipMallocAsync((void **)&scratch, sizeof(int), stream));
      require(hipMemsetD32Async(scratch, 2, 1, stream));
      require(hipMemset3DAsync(make_hipPitchedPtr(grid, 16, 16, 4), 1, make_hipExtent(8, 2, 3), stream));
      require(hipMemcpy2DAsync(grid + 58, 16, in.data(), 16, 8, 2, hipMemcpyHostToDevice, stream));
      walk<<<1, 1, 0, stream>>>(list, last, grid + 64, scratch);
      require(hipFreeAsync(scratch, stream));
      require(hipLaunchHostFunc(stream, [](void *) {}, nullptr));
      require(hipMemcpyFromSymbolAsync(&out[1], total, sizeof(int), 0, hipMemcpyDeviceToHost, stream));
      if (argc > 1) fail<<<1, 1, 0, stream>>>();
    }
    require(hipStreamEndCapture(stream, &graph));
    require(hipGraphInstantiateWithFlags(&executables[number], graph, 0));
  }
  for (hipGraphExec_t executable : executables) require(hipGraphLaunch(executable, stream));
  require(hipStreamSynchronize(stream));
  printf("%d\n", out[1]);
}
