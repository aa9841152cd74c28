extern "C" __global__ void step(int *cell) { *cell += 1; }
#ifdef DECIDES
extern "C" __global__ void decide(cudaGraphConditionalHandle handle) { cudaGraphSetConditional(handle, 1); }
#endif
