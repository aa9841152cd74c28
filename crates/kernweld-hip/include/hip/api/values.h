/* Words of memory that a stream or a node waits for or writes. A word is aligned, in device, pinned or registered memory. */
#pragma once

/* With `found` the masked word, a wait ends when: found >= value; found == value; they share a set bit; or they share a
   clear bit within the mask. */
#define hipStreamWaitValueGte 0u
#define hipStreamWaitValueEq 1u
#define hipStreamWaitValueAnd 2u
#define hipStreamWaitValueNor 3u
#define hipStreamWriteValueDefault 0u

typedef enum hipStreamBatchMemOpType {
  hipStreamMemOpWaitValue32 = 1,
  hipStreamMemOpWriteValue32 = 2,
  hipStreamMemOpFlushRemoteWrites = 3,
  hipStreamMemOpWaitValue64 = 4,
  hipStreamMemOpWriteValue64 = 5,
  hipStreamMemOpBarrier = 6
} hipStreamBatchMemOpType;

typedef union hipStreamBatchMemOpParams_union {
  hipStreamBatchMemOpType operation;
  struct {
    hipStreamBatchMemOpType operation;
    hipDeviceptr_t address;
    union {
      uint32_t value;
      uint64_t value64;
    };
    unsigned flags;
    hipDeviceptr_t alias;
  } waitValue, writeValue;
  struct {
    hipStreamBatchMemOpType operation;
    unsigned flags;
  } flushRemoteWrites, memoryBarrier;
  uint64_t pad[6];
} hipStreamBatchMemOpParams;

/* From 1 to 256 operations, which run in order. An executable's node keeps their number. */
typedef struct hipBatchMemOpNodeParams {
  hipCtx_t ctx;
  unsigned count;
  hipStreamBatchMemOpParams *paramArray;
  unsigned flags;
} hipBatchMemOpNodeParams;

hipError_t hipStreamWaitValue32(hipStream_t stream, void *word, uint32_t value, unsigned test,
                                uint32_t mask KW_DEFAULT(~0u));
hipError_t hipStreamWaitValue64(hipStream_t stream, void *word, uint64_t value, unsigned test,
                                uint64_t mask KW_DEFAULT(~0ull));
hipError_t hipStreamWriteValue32(hipStream_t stream, void *word, uint32_t value, unsigned flags);
hipError_t hipStreamWriteValue64(hipStream_t stream, void *word, uint64_t value, unsigned flags);
hipError_t hipStreamBatchMemOp(hipStream_t stream, unsigned count, hipStreamBatchMemOpParams *steps, unsigned flags);

hipError_t hipGraphAddBatchMemOpNode(hipGraphNode_t *node, hipGraph_t graph, const hipGraphNode_t *after,
                                     size_t afterCount, const hipBatchMemOpNodeParams *params);
hipError_t hipGraphBatchMemOpNodeGetParams(hipGraphNode_t node, hipBatchMemOpNodeParams *params);
hipError_t hipGraphBatchMemOpNodeSetParams(hipGraphNode_t node, const hipBatchMemOpNodeParams *params);
hipError_t hipGraphExecBatchMemOpNodeSetParams(hipGraphExec_t exec, hipGraphNode_t node,
                                               const hipBatchMemOpNodeParams *params);
