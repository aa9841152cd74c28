/* CCCL before version 2.3 has no cuda/__cccl_config, and begins here. */
#pragma GCC system_header

#include <for_cccl.h>

#include_next <cub/cub.cuh>
