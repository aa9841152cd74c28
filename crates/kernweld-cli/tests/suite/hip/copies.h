// Copies in each of their forms, on streams and as nodes.

__device__ int counters[4] = {1, 2, 3, 4};
__constant__ int factor = 10;

__global__ void scale_counters() { counters[threadIdx.x] *= factor; }

static Ints counting(int count) {
  Ints values;
  for (int value = 0; value < count; value++) values.push_back(value);
  return values;
}

CASE(copy_nodes_read_host_memory_at_each_launch) {
  Buffer middle({0, 0});
  Ints in{1, 2}, out{0, 0}, other{7, 8};
  Graph graph;
  hipGraphNode_t up = graph.add(hipGraphAddMemcpyNode1D, {}, middle.address, in.data(), 8, hipMemcpyHostToDevice);
  graph.add(hipGraphAddMemcpyNode1D, {up}, out.data(), middle.address, 8, hipMemcpyDefault);
  Exec exec(graph);
  in[1] = 3;
  exec.run();
  EXPECT(out == Ints{1, 3});
  OK(hipGraphExecMemcpyNodeSetParams1D(exec, up, middle, other.data(), 4, hipMemcpyHostToDevice));
  INVALID(hipGraphExecMemcpyNodeSetParams1D(exec, up, other.data(), middle, 4, hipMemcpyDeviceToHost));
  exec.run();
  EXPECT(out == Ints{7, 3});

  hipMemcpy3DParms got;
  OK(hipGraphMemcpyNodeGetParams(up, &got));
  EXPECT(got.srcPtr.ptr == in.data() && got.extent.width == 8 && got.kind == hipMemcpyHostToDevice);
  got.srcPtr.ptr = other.data();
  OK(hipGraphMemcpyNodeSetParams(up, &got));
  Exec(graph).run();
  EXPECT(out == other);
}

CASE(a_box_goes_through_an_array_and_pitched_memory) {
  hipChannelFormatDesc format = hipCreateChannelDesc<int>();
  hipArray_t array;
  hipPitchedPtr pitched;
  OK(hipMalloc3DArray(&array, &format, {4, 3, 2}, 0));
  OK(hipMalloc3D(&pitched, {8, 2, 2}));
  Ints in = counting(24), out(8, -1);

  hipMemcpy3DParms up{nullptr, {}, {in.data(), 16, 4, 3}, array, {}, {}, {4, 3, 2}, hipMemcpyHostToDevice};
  hipMemcpy3DParms cut{array, {1, 1, 0}, {}, nullptr, {}, pitched, {2, 2, 2}, hipMemcpyDeviceToDevice}, got;
  HIP_MEMCPY3D down{}, driver;
  down.srcMemoryType = hipMemoryTypeDevice, down.srcDevice = pitched.ptr, down.srcPitch = pitched.pitch;
  down.dstMemoryType = hipMemoryTypeHost, down.dstHost = out.data();
  down.WidthInBytes = 8, down.Height = down.Depth = 2;

  Graph graph;
  hipGraphNode_t node = graph.add(hipGraphAddMemcpyNode, {graph.add(hipGraphAddMemcpyNode, {}, &up)}, &cut);
  graph.add(hipDrvGraphAddMemcpyNode, {node}, &down, nullptr);
  Exec(graph).run();
  EXPECT(out == Ints{5, 6, 9, 10, 17, 18, 21, 22});

  // The runtime's form counts an array's elements, and the driver's counts bytes.
  OK(hipGraphMemcpyNodeGetParams(node, &got));
  OK(hipDrvGraphMemcpyNodeGetParams(node, &driver));
  EXPECT(got.srcArray == array && got.srcPos.x == 1 && got.extent.width == 2 && got.dstPtr.pitch == pitched.pitch);
  EXPECT(driver.srcMemoryType == hipMemoryTypeArray && driver.srcXInBytes == 4 && driver.WidthInBytes == 8);

  cut.srcPos = {2, 0, 0};
  OK(hipMemcpy3D(&cut));
  OK(hipDrvMemcpy3D(&down));
  EXPECT(out == Ints{2, 3, 6, 7, 14, 15, 18, 19});
  cut.srcPos.y = 2;
  INVALID(hipMemcpy3D(&cut));
  OK(hipFreeArray(array));
  INVALID(hipMemcpy3D(&up));
  OK(hipFree(pitched.ptr));
}

CASE(rows_are_copied_and_filled_on_a_stream) {
  hipChannelFormatDesc format = hipCreateChannelDesc<short2>();
  hipArray_t array;
  int *rows;
  size_t pitch;
  OK(hipMallocArray(&array, &format, 3, 2));
  OK(hipMallocPitch(&rows, &pitch, 12, 2));
  Ints in = counting(6), out(6, -1);
  Stream stream;
  OK(hipMemcpy2DToArrayAsync(array, 0, 0, in.data(), 12, 12, 2, hipMemcpyHostToDevice, stream));
  OK(hipMemset2DAsync(rows, pitch, 1, 12, 2, stream));
  OK(hipMemcpy2DFromArrayAsync(rows, pitch, array, 4, 0, 8, 2, hipMemcpyDeviceToDevice, stream));
  OK(hipMemsetD16Async(rows, 9, 1, stream));
  OK(hipMemcpy2D(out.data(), 12, rows, pitch, 12, 2, hipMemcpyDeviceToHost));
  EXPECT(out == Ints{9, 2, 0x01010101, 4, 5, 0x01010101});
  OK(hipMemcpy(nullptr, nullptr, 0, hipMemcpyDefault));

  // These two run on from one row to the next.
  OK(hipMemcpyToArray(array, 8, 0, out.data(), 8, hipMemcpyHostToDevice));
  OK(hipMemcpy2DArrayToArray(array, 0, 0, array, 8, 1, 4, 1, hipMemcpyDeviceToDevice));
  OK(hipMemcpyFromArray(out.data(), array, 0, 0, 24, hipMemcpyDeviceToHost));
  EXPECT(out == Ints{5, 1, 9, 2, 4, 5});
  INVALID(hipMemcpyFromArray(out.data(), array, 4, 0, 24, hipMemcpyDeviceToHost));
  OK(hipFreeArray(array));
  OK(hipFree(rows));
}

CASE(symbols_are_copied_to_and_from) {
  size_t bytes;
  OK(hipGetSymbolSize(&bytes, counters));
  EXPECT(bytes == 16);
  int three = 3, five = 5;
  Ints out(3);
  Graph graph;
  hipGraphNode_t set = graph.add(hipGraphAddMemcpyNodeToSymbol, {}, &factor, &three, 4, 0, hipMemcpyHostToDevice);
  hipKernelNodeParams params{{4}, nullptr, (void *)scale_counters, {1}};
  hipGraphNode_t scaled = graph.add(hipGraphAddKernelNode, {set}, &params);
  graph.add(hipGraphAddMemcpyNodeFromSymbol, {scaled}, out.data(), &counters, 12, 4, hipMemcpyDeviceToHost);
  Exec exec(graph);
  exec.run();
  EXPECT(out == Ints{6, 9, 12});
  OK(hipGraphExecMemcpyNodeSetParamsToSymbol(exec, set, &factor, &five, 4, 0, hipMemcpyHostToDevice));
  OK(hipMemcpyToSymbol(counters, &three, 4, 12));
  exec.run();
  EXPECT(out == Ints{30, 45, 15});

  INVALID(hipMemcpyFromSymbol(out.data(), counters, 12, 8));
  INVALID(hipMemcpyFromSymbol(out.data(), counters, 12, size_t(-4)));
  GIVES(hipErrorInvalidSymbol, hipMemcpyFromSymbol(out.data(), three, 4));
  GIVES(hipErrorInvalidMemcpyDirection, hipMemcpyFromSymbol(out.data(), counters, 4, 0, hipMemcpyHostToDevice));
}

CASE(bad_copies_are_refused) {
  Buffer to(Ints(16, 0)), from(Ints(16, 0));
  Graph graph;
  int on_host[16];
  auto add = [&](auto spoil) {
    hipGraphNode_t node;
    hipMemcpy3DParms params{nullptr,         {},         {from, 16, 16, 2},      nullptr, {},
                            {to, 16, 16, 2}, {16, 2, 2}, hipMemcpyDeviceToDevice};
    spoil(params);
    return hipGraphAddMemcpyNode(&node, graph, nullptr, 0, &params);
  };
  GIVES(hipErrorInvalidPitchValue, add([](auto &params) { params.dstPtr.pitch = 15; }));
  GIVES(hipErrorInvalidMemcpyDirection, add([](auto &params) { params.kind = hipMemcpyKind(5); }));
  INVALID(add([](auto &params) { params.srcPtr.ptr = nullptr; }));
  INVALID(add([&](auto &params) { params.srcPtr.ptr = on_host; }));
  INVALID(add([](auto &params) { params.extent.depth = 0; }));
  INVALID(add([](auto &params) { params.extent.depth = 3; }));
  INVALID(add([](auto &params) { params.dstPos.x = 1; }));
  INVALID(add([](auto &params) { params.srcPos.z = size_t(1) << 59; }));
  EXPECT(listed(hipGraphGetNodes, graph).empty());
  OK(add([](auto &) {}));

  int *freed;
  OK(hipMalloc(&freed, 4));
  OK(hipFree(freed));
  INVALID(hipMemcpy(on_host, freed, 4, hipMemcpyDeviceToHost));
}
