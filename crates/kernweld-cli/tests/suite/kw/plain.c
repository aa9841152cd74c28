#include <kernweld.h>
#include <stdio.h>

int main(void) {
  kw_pipeline pipeline;
  kw_queue queue;
  kw_execution execution = KW_EXECUTION_INIT;
  if (kw_pipeline_create(&pipeline, kw_pipeline_compute, "from C", 1) || kw_queue_create(&queue)) return 1;
  hipError_t status = kw_queue_execute(queue, pipeline, &execution);
  printf("%s: %s\n", hipGetErrorName(status), kw_error_message());
  return kw_queue_destroy(queue) || kw_pipeline_destroy(pipeline);
}
