// Four multigrid V-cycles from 257 x 257 down to 3 x 3, with red-black smoothing in place: grids of every size, in a line.
#include "workload.h"

constexpr int LEVELS = 8;

struct Grid { float *u, *f, *r; int side; };

#define INTERIOR(grid)                                                                           \
  int x = blockIdx.x * blockDim.x + threadIdx.x + 1, y = blockIdx.y * blockDim.y + threadIdx.y + 1; \
  if (x >= grid.side - 1 || y >= grid.side - 1) return;                                          \
  int at = y * grid.side + x

__device__ float around(const float *v, int at, int side) { return v[at - 1] + v[at + 1] + v[at - side] + v[at + side]; }

__global__ void smooth(Grid g, int colour) {
  INTERIOR(g);
  if ((x + y) % 2 == colour) g.u[at] = 0.25f * (g.f[at] + around(g.u, at, g.side));
}

__global__ void residual(Grid g) {
  INTERIOR(g);
  g.r[at] = g.f[at] + around(g.u, at, g.side) - 4 * g.u[at];
}

__global__ void coarsen(Grid fine, Grid coarse) {
  INTERIOR(coarse);
  int above = 2 * y * fine.side + 2 * x;
  coarse.f[at] = 2 * fine.r[above] + 0.5f * around(fine.r, above, fine.side);
}

__global__ void correct(Grid fine, Grid coarse) {
  INTERIOR(fine);
  const float *top = coarse.u + y / 2 * coarse.side, *bottom = coarse.u + (y + 1) / 2 * coarse.side;
  fine.u[at] += 0.25f * (top[x / 2] + top[(x + 1) / 2] + bottom[x / 2] + bottom[(x + 1) / 2]);
}

int main() {
  Grid grids[LEVELS];
  for (int level = 0, side = (1 << LEVELS) + 1; level < LEVELS; level++, side = side / 2 + 1)
    grids[level] = {random_floats(side * side, 0, 0), random_floats(side * side, 0, 0.001f), random_floats(side * side, 0, 0), side};
  return measure("multigrid", [&](hipStream_t s) {
    auto over = [](Grid g) { return dim3((g.side + 13) / 16, (g.side + 13) / 16); };
    auto relax = [&](Grid g) {
      for (int sweep = 0; sweep < 4; sweep++) smooth<<<over(g), dim3(16, 16), 0, s>>>(g, sweep % 2);
    };
    for (int cycle = 0; cycle < 4; cycle++) {
      for (Grid *g = grids; g < grids + LEVELS - 1; g++) {
        relax(g[0]);
        residual<<<over(g[0]), dim3(16, 16), 0, s>>>(g[0]);
        coarsen<<<over(g[1]), dim3(16, 16), 0, s>>>(g[0], g[1]);
        CHECK(hipMemsetAsync(g[1].u, 0, g[1].side * g[1].side * 4, s));
      }
      relax(grids[LEVELS - 1]);
      for (Grid *g = grids + LEVELS - 2; g >= grids; g--) {
        correct<<<over(g[0]), dim3(16, 16), 0, s>>>(g[0], g[1]);
        relax(g[0]);
      }
    }
  }, grids[0].u, grids[0].side * grids[0].side);
}
