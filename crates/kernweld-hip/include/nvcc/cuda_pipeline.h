/* The primitive forms of asynchronous copies. */
#pragma once
#pragma GCC system_header

#include "cuda_pipeline_primitives.h"
