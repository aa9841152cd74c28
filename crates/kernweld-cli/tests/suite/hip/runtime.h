// What programs need around their graphs: the device, errors, memory, streams and launches.
#include <hip/hip_ext.h>

CASE(the_device_describes_itself) {
  int count, threads, warp;
  hipDeviceProp_t properties;
  char name[4];
  OK(hipGetDeviceCount(&count));
  OK(hipGetDeviceProperties(&properties, 0));
  OK(hipDeviceGetAttribute(&threads, hipDeviceAttributeMaxBlockDimY, 0));
  OK(hipDeviceGetAttribute(&warp, hipDeviceAttributeWarpSize, 0));
  OK(hipDeviceGetName(name, sizeof name, 0));
  EXPECT(count == 1 && warp == 32 && threads == properties.maxThreadsDim[1] && properties.multiProcessorCount > 0);
  EXPECT(std::string(properties.name, 3) == name && properties.arch.hasDoubles && !properties.arch.hasSurfaceFuncs);
  size_t free, total;
  OK(hipMemGetInfo(&free, &total));
  EXPECT(free > 0 && free <= total && total == properties.totalGlobalMem);
  GIVES(hipErrorInvalidDevice, hipSetDevice(1));
  INVALID(hipDeviceGetAttribute(&warp, hipDeviceAttribute_t(5000), 0));
}

CASE(the_last_error_stays_until_its_own_thread_reads_it) {
  (void)hipGetLastError();
  append<<<1, 4096>>>(nullptr, 0);
  OK(hipDeviceSynchronize());
  OK(hipExtGetLastError());
  std::thread([] { OK(hipPeekAtLastError()); }).join();
  GIVES(hipErrorInvalidConfiguration, hipPeekAtLastError());
  GIVES(hipErrorInvalidConfiguration, hipGetLastError());
  OK(hipGetLastError());
  EXPECT(hipGetErrorName(hipErrorMemoryAllocation) == std::string("hipErrorOutOfMemory"));
  EXPECT(hipGetErrorString(hipErrorMemoryAllocation) == std::string("out of memory"));
  void *memory = &memory;
  GIVES(hipErrorOutOfMemory, hipMalloc(&memory, size_t(-1)));
  EXPECT(!memory);
}

CASE(kernels_reach_pinned_and_registered_memory) {
  int *pinned, *own = (int *)aligned_alloc(4096, 4096), *mapped;
  OK(hipHostMalloc(&pinned, 8, hipHostMallocMapped));
  OK(hipHostRegister(own, 4096, hipHostRegisterMapped));
  GIVES(hipErrorHostMemoryAlreadyRegistered, hipHostRegister(own + 1, 4, 0));
  OK(hipHostGetDevicePointer((void **)&mapped, own + 1, 0));
  *pinned = 1, own[1] = 2;
  append<<<1, 1>>>(pinned, 3);
  append<<<1, 1>>>(mapped, 4);
  OK(hipDeviceSynchronize());
  EXPECT(*pinned == 13 && own[1] == 24);

  Buffer on_device({0, 0});
  hipPointerAttribute_t found;
  OK(hipPointerGetAttributes(&found, pinned + 1));
  EXPECT(found.type == hipMemoryTypeHost && found.allocationFlags == hipHostMallocMapped);
  OK(hipPointerGetAttributes(&found, on_device + 1));
  EXPECT(found.type == hipMemoryTypeDevice && found.devicePointer == on_device + 1);
  OK(hipMemAdvise(pinned, 8, hipMemAdviseSetReadMostly, 0));
  INVALID(hipMemPrefetchAsync(pinned, 9, hipCpuDeviceId));
  INVALID(hipHostFree(on_device));
  INVALID(hipFree(on_device + 1));
  OK(hipHostUnregister(own));
  OK(hipPointerGetAttributes(&found, own));
  EXPECT(found.type == hipMemoryTypeUnregistered);
  OK(hipHostFree(pinned));
  INVALID(hipHostFree(pinned));
  free(own);
}

CASE(a_pool_counts_and_limits_stream_ordered_memory) {
  hipMemPoolProps properties{
      hipMemAllocationTypePinned, hipMemHandleTypeNone, {hipMemLocationTypeDevice, 0}, nullptr, 1000};
  hipMemPool_t pool;
  OK(hipMemPoolCreate(&pool, &properties));
  Stream stream;
  int *memory, *more, result;
  OK(hipMallocAsync(&memory, 600, pool, stream));
  GIVES(hipErrorOutOfMemory, hipMallocAsync(&more, 600, pool, stream));
  OK(hipMemsetD32Async(memory, 7, 1, stream));
  OK(hipMemcpyWithStream(&result, memory, 4, hipMemcpyDeviceToHost, stream));
  OK(hipFreeAsync(memory, stream));
  uint64_t used, peak;
  OK(hipMemPoolGetAttribute(pool, hipMemPoolAttrUsedMemCurrent, &used));
  OK(hipMemPoolGetAttribute(pool, hipMemPoolAttrUsedMemHigh, &peak));
  EXPECT(result == 7 && used == 0 && peak == 600);
  OK(hipMemPoolDestroy(pool));
  INVALID(hipMallocAsync(&memory, 4, pool, stream));
}

CASE(streams_have_flags_priorities_and_callbacks) {
  int least, greatest, priority;
  unsigned flags;
  hipStream_t stream;
  OK(hipDeviceGetStreamPriorityRange(&least, &greatest));
  OK(hipStreamCreateWithPriority(&stream, hipStreamNonBlocking, greatest - 1));
  OK(hipStreamGetPriority(stream, &priority));
  OK(hipStreamGetFlags(stream, &flags));
  EXPECT(greatest <= least && priority == greatest && flags == hipStreamNonBlocking);

  Event event;
  hipStream_t seen = nullptr;
  auto callback = [](hipStream_t stream, hipError_t status, void *seen) {
    *(hipStream_t *)seen = status ? nullptr : stream;
  };
  (void)hipGetLastError();
  Gate gate(stream);
  OK(hipStreamAddCallback(stream, callback, &seen, 0));
  OK(hipEventRecord(event, stream));
  hipError_t answers[] = {hipStreamQuery(stream), hipEventQuery(event), hipGetLastError()};
  gate.is_open = true;
  OK(hipEventSynchronize(event));
  EXPECT(answers[0] == hipErrorNotReady && answers[1] == hipErrorNotReady && answers[2] == hipSuccess &&
         seen == stream);
  OK(hipStreamDestroy(stream));
  GIVES(hipErrorInvalidHandle, hipStreamDestroy(hipStreamPerThread));
}

CASE(every_way_to_launch_runs_the_kernel) {
  Buffer value({0});
  Event start, stop;
  hipFunction_t function;
  OK(hipGetFuncBySymbol(&function, (void *)append));
  auto nested = [&] {
    append<<<1, 1>>>(value, 1);
    return 2;
  };
  append<<<1, 1>>>(value, nested());
  hipExtLaunchKernelGGL(append, 1, 1, 0, nullptr, start, stop, 0, value, 3);
  OK(hipModuleLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, Append(value, 4).pointers, nullptr));
  OK(hipExtModuleLaunchKernel(function, 1, 1, 1, 64, 1, 1, 0, nullptr, Append(value, 5).pointers, nullptr));
  OK(hipLaunchCooperativeKernel(append, 1, 1, Append(value, 6).pointers));
  GIVES(hipErrorCooperativeLaunchTooLarge, hipLaunchCooperativeKernel(append, 1 << 20, 1, Append(value, 9).pointers));
  float milliseconds;
  EXPECT(value.holds({123456}) && hipEventElapsedTime(&milliseconds, start, stop) == hipSuccess);

  int blocks, threads, each;
  hipFuncAttributes attributes;
  OK(hipFuncGetAttributes(&attributes, (void *)append));
  OK(hipOccupancyMaxPotentialBlockSize(&blocks, &threads, append, 0, 256));
  OK(hipOccupancyMaxActiveBlocksPerMultiprocessor(&each, append, threads, 0));
  EXPECT(attributes.maxThreadsPerBlock == 1024 && threads == 256 && each > 0 && blocks % each == 0);
}
