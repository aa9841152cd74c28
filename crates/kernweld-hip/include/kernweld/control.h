/* Control flow that the device decides. Include <kernweld.h> for this. */
#pragma once

/* Each adds a node that runs a clone of `body`: once if the aligned 32-bit word at `condition` is not zero when the node
   is reached, or for as long as it is not, testing it before each run. The word lies in device or pinned memory.

   A body may hold kernels, copies, fills, children, and if and while nodes 16 deep. Host, event, allocation and free
   nodes, and copies of unpinned host memory, give hipErrorNotSupported. */
hipError_t kw_graph_add_if(hipGraphNode_t *node, hipGraph_t graph, const hipGraphNode_t *after, size_t after_count,
                           const void *condition, hipGraph_t body);
hipError_t kw_graph_add_while(hipGraphNode_t *node, hipGraph_t graph, const hipGraphNode_t *after, size_t after_count,
                              const void *condition, hipGraph_t body);

/* Why this thread's latest failed kw_ call failed, or "". The text lasts until the next one fails. */
const char *kw_error_message(void);
