// A graph of kernels that each put something different to the first-use check. `first_use` builds it with no PTX, and
// runs it with and without faults planted in the lifted code. It prints a checksum of all that repeats from run to run.
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call) \
  if (cudaError_t error = call) fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(error)), exit(1)
#define I (blockIdx.x * blockDim.x + threadIdx.x)

const int N = 4096, BLOCK = 128, POOL = 8 << 20;

__device__ unsigned turns;
__constant__ unsigned weights[4] = {3, 5, 7, 11};

extern "C" {
__global__ void stir(unsigned *cells) { cells[I] = cells[I] * weights[I % 4] + I + turns; }

__global__ void count() { turns++; }

__global__ void reverse(unsigned *to, const unsigned *from) {
  __shared__ unsigned staged[BLOCK];
  staged[threadIdx.x] = from[I];
  __syncthreads();
  to[I] += staged[BLOCK - 1 - threadIdx.x];
}

__global__ void look_up(unsigned *to, const unsigned *from) {
  unsigned local[16];
  for (int i = 0; i < 16; i++) local[i] = from[(I + i) % N];
  unsigned index = from[I] % 16;
  assert(from[index] != 0x12345678);
  to[I] += local[index];
}

// Writes the same bytes at every launch.
__global__ void number(unsigned *to) { to[I] = I + 1; }

__global__ void follow(unsigned **to, const unsigned *from) { to[I % 2][I / 2] += from[I]; }

__global__ void total(float *sums, const unsigned *from) { atomicAdd(&sums[I % 4], 1.0f / (from[I] % 97 + 1)); }
}

template <class T> T *zeroed(size_t count) {
  T *cells;
  CHECK(cudaMalloc(&cells, count * sizeof(T)));
  CHECK(cudaMemset(cells, 0, count * sizeof(T)));
  return cells;
}

int main() {
  cudaStream_t stream;
  CHECK(cudaStreamCreate(&stream));
  unsigned *cells = zeroed<unsigned>(N), *numbers = zeroed<unsigned>(N), *hidden[] = {zeroed<unsigned>(N), zeroed<unsigned>(N)};
  unsigned *pool = zeroed<unsigned>(POOL), **table = zeroed<unsigned *>(2), *ordered;
  float *sums = zeroed<float>(4);
  CHECK(cudaMemcpy(table, hidden, sizeof hidden, cudaMemcpyHostToDevice));
  CHECK(cudaMallocAsync(&ordered, N * sizeof(unsigned), stream));
  CHECK(cudaMemsetAsync(ordered, 0, N * sizeof(unsigned), stream));

  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int step = 0; step < 3; step++) {
    stir<<<N / BLOCK, BLOCK, 0, stream>>>(cells);
    count<<<1, 1, 0, stream>>>();
    reverse<<<N / BLOCK, BLOCK, 0, stream>>>(pool + POOL / 2, cells);
    look_up<<<N / BLOCK, BLOCK, 0, stream>>>(ordered, pool + POOL / 2);
    number<<<N / BLOCK, BLOCK, 0, stream>>>(numbers);
    follow<<<N / BLOCK, BLOCK, 0, stream>>>(table, ordered);
    total<<<N / BLOCK, BLOCK, 0, stream>>>(sums, cells);
  }
  CHECK(cudaStreamEndCapture(stream, &graph));
  // So that it has nothing to change by the first launch.
  number<<<N / BLOCK, BLOCK, 0, stream>>>(numbers);
  CHECK(cudaGraphInstantiate(&executable, graph, 0));
  for (int launch = 0; launch < 20; launch++) CHECK(cudaGraphLaunch(executable, stream));
  CHECK(cudaStreamSynchronize(stream));

  unsigned long checksum = 0;
  for (unsigned *buffer : {cells, numbers, hidden[0], hidden[1], pool + POOL / 2, ordered}) {
    std::vector<unsigned> words(N);
    CHECK(cudaMemcpy(words.data(), buffer, N * sizeof(unsigned), cudaMemcpyDeviceToHost));
    for (unsigned word : words) checksum = checksum * 1000003 + word;
  }
  printf("%016lx\n", checksum);
}
