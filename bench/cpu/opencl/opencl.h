// One kernel on PoCL's CPU device, with one in-order queue.
#pragma once
#define CL_TARGET_OPENCL_VERSION 120
#include "../harness.h"
#include <CL/cl.h>

static cl_context context;
static cl_command_queue queue;
static cl_kernel kernel;

static void check(cl_int status, const char *what) {
  if (status == CL_SUCCESS) return;
  fprintf(stderr, "%s: OpenCL error %d\n", what, status);
  exit(2);
}
#define CHECK(call) check(call, #call)

static cl_platform_id pocl(void) {
  cl_platform_id platforms[16];
  cl_uint count;
  CHECK(clGetPlatformIDs(16, platforms, &count));
  for (cl_uint i = 0; i < count && i < 16; i++) {
    char name[256];
    CHECK(clGetPlatformInfo(platforms[i], CL_PLATFORM_NAME, sizeof name, name, NULL));
    if (!strcmp(name, "Portable Computing Language")) return platforms[i];
  }
  fprintf(stderr, "PoCL is not installed\n");
  exit(2);
}

static void build(const char *source, const char *name) {
  cl_device_id device;
  cl_int status;
  CHECK(clGetDeviceIDs(pocl(), CL_DEVICE_TYPE_CPU, 1, &device, NULL));
  context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
  check(status, "the context");
  queue = clCreateCommandQueue(context, device, 0, &status);
  check(status, "the queue");
  cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &status);
  check(status, "the program");
  CHECK(clBuildProgram(program, 1, &device, "", NULL, NULL));
  kernel = clCreateKernel(program, name, &status);
  check(status, "the kernel");
}

// PoCL's CPU device works on the host's floats in place.
static cl_mem buffer(float *values, size_t count) {
  cl_int status;
  cl_mem memory = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, count * sizeof(float), values, &status);
  check(status, "a buffer");
  return memory;
}

#define ARGUMENT(index, value) CHECK(clSetKernelArg(kernel, index, sizeof(value), &(value)))

static void launch(size_t threads_x, size_t threads_y, size_t block_x, size_t block_y) {
  size_t threads[] = {threads_x, threads_y}, block[] = {block_x, block_y};
  CHECK(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, threads, block, 0, NULL, NULL));
}
