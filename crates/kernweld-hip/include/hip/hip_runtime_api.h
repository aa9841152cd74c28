/* The host side of HIP 7, as kernweld implements it. Compiles as C and as C++, with any compiler. */
#pragma once

#include "hide_macros.h"

#include "api/base.h"

#ifdef HIP_API_PER_THREAD_DEFAULT_STREAM
#include "api/per_thread.h"
#endif

#ifdef __cplusplus
extern "C" {
#endif

#include "api/error.h"
#include "api/device.h"
#include "api/stream.h"
#include "api/memory.h"
#include "api/array.h"
#include "api/copy.h"
#include "api/kernel.h"
#include "api/graph_types.h"
#include "api/graph.h"
#include "api/values.h"

#ifdef __cplusplus
}
#include "api/overloads.h"
#endif

KW_RESTORE_MACROS
