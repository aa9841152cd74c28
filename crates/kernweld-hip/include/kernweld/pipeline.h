/* Pipelines: kernel launches that are recorded once, and of which any range is run, compiled like a graph. Include
   <kernweld.h> for this. Any thread may call, and destroying a handle never affects an execution already asked for. */
#pragma once

typedef struct kw_pipeline_object *kw_pipeline;
typedef struct kw_queue_object *kw_queue;
typedef struct kw_fence_object *kw_fence;

/* Only compute pipelines are executed. */
typedef enum kw_pipeline_kind { kw_pipeline_compute = 0, kw_pipeline_render = 1 } kw_pipeline_kind;

/* `label` names the pipeline in errors, and may be null. `capacity` is the most commands that it holds. */
hipError_t kw_pipeline_create(kw_pipeline *pipeline, kw_pipeline_kind kind, const char *label, size_t capacity);
hipError_t kw_pipeline_destroy(kw_pipeline pipeline);

/* Records a command for the current device, and stores its index unless `index` is null. `kernel` is a __global__
   function or a hipFunction_t. Both sizes count threads, and the global one is rounded up to whole groups. `arguments`
   points to each argument, as for hipLaunchKernel. Commands may run together unless a barrier is between them. */
hipError_t kw_pipeline_add(kw_pipeline pipeline, size_t *index, const void *kernel, dim3 global_size, dim3 group_size,
                           unsigned shared_bytes, void **arguments);
/* Makes later commands wait for the latest one, and for all before it. */
hipError_t kw_pipeline_barrier(kw_pipeline pipeline);
/* Ends the recording, so that the pipeline can be executed. */
hipError_t kw_pipeline_complete(kw_pipeline pipeline);
/* Forgets all commands, so that it can be recorded again. */
hipError_t kw_pipeline_reset(kw_pipeline pipeline);
/* Changes one command's arguments for later executions, before or after completing. */
hipError_t kw_pipeline_set_arguments(kw_pipeline pipeline, size_t index, void **arguments);
hipError_t kw_pipeline_get_count(kw_pipeline pipeline, size_t *count);

/* Waiting for a fence means waiting for the latest signal that has been asked of it. If none has been since it was made
   or reset, it means the next, so a wait may come before its signal. */
hipError_t kw_fence_create(kw_fence *fence);
hipError_t kw_fence_destroy(kw_fence fence);
hipError_t kw_fence_signal(kw_fence fence);
/* Signals it once the work now on `stream` is over. */
hipError_t kw_fence_signal_after(kw_fence fence, hipStream_t stream);
hipError_t kw_fence_wait(kw_fence fence);
/* hipErrorNotReady until it is signalled. */
hipError_t kw_fence_query(kw_fence fence);
hipError_t kw_fence_reset(kw_fence fence);

/* Runs on the queue's own thread, and may make any call. If `status` is a failure, kw_error_message says why. */
typedef void (*kw_handler)(hipError_t status, void *user_data);

#define KW_ALL ((size_t)-1)

/* Start from KW_EXECUTION_INIT, which runs every command and waits for nothing. */
typedef struct kw_execution {
  size_t struct_size;
  /* A count of KW_ALL is the rest. With 0, executing returns before any check, signal or handler. */
  size_t offset, count;
  /* No command starts before these. */
  const kw_fence *wait;
  size_t wait_count;
  /* These, and then the handler, fire once after every command. */
  const kw_fence *signal;
  size_t signal_count;
  kw_handler handler;
  void *user_data;
  /* Null for the pipeline's. */
  const char *label;
  /* Whether to return only once the queue is drained. */
  int blocking;
} kw_execution;

#define KW_EXECUTION_INIT {sizeof(kw_execution), 0, KW_ALL, NULL, 0, NULL, 0, NULL, NULL, NULL, 0}

/* A queue runs executions one after another. One whose fences have no signal in prospect is held back, with those
   behind it. The null stream and hipDeviceSynchronize wait for the rest, as for a blocking stream. */
hipError_t kw_queue_create(kw_queue *queue);
hipError_t kw_queue_destroy(kw_queue queue);
/* A null `execution` is KW_EXECUTION_INIT. If it is refused, nothing runs, is signalled or is called. */
hipError_t kw_queue_execute(kw_queue queue, kw_pipeline pipeline, const kw_execution *execution);
/* Waits for every execution so far, held ones included, and for their handlers. Returns the first fault in them. */
hipError_t kw_queue_drain(kw_queue queue);
