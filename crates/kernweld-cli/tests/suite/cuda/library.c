// Stands for one of NVIDIA's libraries, which load their own kernels. Unoptimised, it is still on the stack meanwhile.
int load(int (*with)(void *, const char *), void *module, const char *path) { return with(module, path); }
