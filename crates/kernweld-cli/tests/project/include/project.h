#include <hip/hip_runtime.h>

#ifdef __cplusplus
void scale(int *value);
extern "C"
#endif
int fetch(const int *value);
