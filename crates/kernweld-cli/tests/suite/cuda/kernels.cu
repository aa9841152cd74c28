extern "C" __global__ void step(int *cell) { *cell += 1; }
