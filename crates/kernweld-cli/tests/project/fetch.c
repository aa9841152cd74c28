#include "project.h"

int fetch(const int *value) {
  int2 copy = make_int2(0, 0);
  return hipMemcpy(&copy.y, value, sizeof copy.y, hipMemcpyDeviceToHost) == hipSuccess ? copy.y : -1;
}
