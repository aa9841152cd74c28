extern __device__ int stiffness;
extern __managed__ int tallies[3];
__device__ int force(int stretch);
void step_material();

template <class T> __device__ __noinline__ T twice(T x) { return 2 * x; }
