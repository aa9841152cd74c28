/* Cooperative groups: the grid, a block, and parts of a warp, with their collectives. */
#pragma once

#include "hide_macros.h"

#include "hip_runtime.h"

#ifdef KW_HAS_KERNELS
#include "device/groups.h"
#include "device/collectives.h"
#endif

KW_RESTORE_MACROS
