// Stream capture.

static hipStreamCaptureStatus capture_status(hipStream_t stream) {
  hipStreamCaptureStatus status;
  OK(hipStreamIsCapturing(stream, &status));
  return status;
}

CASE(a_capture_forks_and_joins_through_events) {
  Buffer values({0, 0});
  Stream origin, fork;
  Event forked, joined;
  std::atomic<int> calls{0};
  OK(hipStreamBeginCapture(origin, hipStreamCaptureModeGlobal));
  append<<<1, 2, 0, origin>>>(values, 1);
  OK(hipEventRecord(forked, origin));
  OK(hipStreamWaitEvent(fork, forked));
  EXPECT(capture_status(fork) == hipStreamCaptureStatusActive);
  append<<<1, 1, 0, fork>>>(values + 1, 2);
  OK(hipLaunchHostFunc(origin, count_call, &calls));
  OK(hipEventRecord(joined, fork));
  OK(hipStreamWaitEvent(origin, joined));
  append<<<1, 2, 0, origin>>>(values, 3);
  Graph graph(origin);
  EXPECT(capture_status(fork) == hipStreamCaptureStatusNone && values.holds({0, 0}) && calls == 0);

  Nodes nodes = listed(hipGraphGetNodes, graph);
  EXPECT(nodes.size() == 4 && listed(hipGraphNodeGetDependencies, nodes[3]).size() == 2);
  hipKernelNodeParams kernel;
  hipHostNodeParams host;
  OK(hipGraphKernelNodeGetParams(nodes[1], &kernel));
  OK(hipGraphHostNodeGetParams(nodes[2], &host));
  EXPECT(kernel.func == (void *)append && *(int *)kernel.kernelParams[1] == 2 && host.userData == &calls);
  Exec(graph).run();
  EXPECT(values.holds({13, 123}) && calls == 1);
}

CASE(boxes_allocations_events_and_launches_are_captured) {
  Buffer values(Ints(8, 0));
  Graph inner;
  inner.append(values + 1, 5);
  Exec launched(inner);
  Stream stream;
  Event event;
  int *scratch;
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeThreadLocal));
  OK(hipMallocAsync(&scratch, 4, stream));
  OK(hipMemset3DAsync({values, 8, 8, 2}, 1, {4, 1, 2}, stream));
  OK(hipMemsetD32Async(scratch, 4, 1, stream));
  OK(hipMemcpyAsync(values + 1, scratch, 4, hipMemcpyDeviceToDevice, stream));
  OK(hipFreeAsync(scratch, stream));
  OK(hipGraphLaunch(launched, stream));
  OK(hipEventRecordWithFlags(event, stream, hipEventRecordExternal));
  Graph graph(stream);
  Nodes nodes = listed(hipGraphGetNodes, graph);
  EXPECT(type_of(nodes.at(0)) == hipGraphNodeTypeMemAlloc && type_of(nodes.at(4)) == hipGraphNodeTypeMemFree);
  EXPECT(type_of(nodes.at(5)) == hipGraphNodeTypeGraph && type_of(nodes.at(6)) == hipGraphNodeTypeEventRecord);
  Exec(graph).run();
  EXPECT(values.holds({0x01010101, 45, 0, 0, 0x01010101, 0, 0, 0}));
}

CASE(a_capture_extends_a_graph_and_takes_nodes_added_by_hand) {
  Buffer value({0});
  Stream stream;
  Graph graph;
  hipGraphNode_t first = graph.append(value, 1);
  OK(hipStreamBeginCaptureToGraph(stream, graph, &first, nullptr, 1, hipStreamCaptureModeGlobal));
  append<<<1, 1, 0, stream>>>(value, 2);
  hipStreamCaptureStatus status;
  unsigned long long id = 0;
  hipGraph_t so_far, ended;
  const hipGraphNode_t *after;
  size_t count;
  OK(hipStreamGetCaptureInfo_v2(stream, &status, &id, &so_far, &after, &count));
  EXPECT(status == hipStreamCaptureStatusActive && id != 0 && so_far == graph && count == 1);
  hipGraphNode_t third = graph.append(value, 3, {after[0]});
  OK(hipStreamUpdateCaptureDependencies(stream, &third, 1, hipStreamSetCaptureDependencies));
  append<<<1, 1, 0, stream>>>(value, 4);
  OK(hipStreamEndCapture(stream, &ended));
  GIVES(hipErrorIllegalState, hipStreamUpdateCaptureDependencies(stream, &third, 1));
  Exec(graph).run();
  EXPECT(ended == graph && value.holds({1234}));
}

CASE(only_a_capture_into_a_graph_may_end_without_giving_it) {
  Buffer value({0});
  Stream stream;
  Graph graph;
  OK(hipStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0, hipStreamCaptureModeGlobal));
  append<<<1, 1, 0, stream>>>(value, 7);
  OK(hipStreamEndCapture(stream, nullptr));
  Exec(graph).run();
  EXPECT(value.holds({7}));

  hipGraph_t other;
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  GIVES(hipErrorInvalidValue, hipStreamEndCapture(stream, nullptr));
  OK(hipStreamEndCapture(stream, &other));
  OK(hipGraphDestroy(other));
}

CASE(an_illegal_call_invalidates_the_capture_and_the_stream_recovers) {
  Buffer value({0});
  Stream stream;
  Event event;
  auto spoilt = [&](hipError_t code, auto call) {
    OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    OK(hipEventRecord(event, stream));
    GIVES(code, call());
    EXPECT(capture_status(stream) == hipStreamCaptureStatusInvalidated);
    hipGraph_t graph = (hipGraph_t)&graph;
    GIVES(hipErrorStreamCaptureInvalidated, hipStreamEndCapture(stream, &graph));
    EXPECT(!graph);
    append<<<1, 1, 0, stream>>>(value, 1);
  };
  void *memory;
  spoilt(hipErrorStreamCaptureUnsupported, [&] { return hipStreamSynchronize(stream); });
  spoilt(hipErrorStreamCaptureUnsupported, [&] { return hipMalloc(&memory, 4); });
  spoilt(hipErrorStreamCaptureUnsupported,
         [&] { return hipStreamAddCallback(stream, [](hipStream_t, hipError_t, void *) {}, nullptr, 0); });
  spoilt(hipErrorStreamCaptureImplicit, [&] { return hipMemset(value, 0, 4); });
  spoilt(hipErrorCapturedEvent, [&] { return hipEventQuery(event); });
  EXPECT(value.holds({11111}));
}

CASE(a_capture_ends_only_where_it_began_and_once_joined) {
  Buffer value({0});
  Stream origin, fork;
  Event event;
  hipGraph_t graph;
  GIVES(hipErrorStreamCaptureUnsupported, hipStreamBeginCapture(hipStreamLegacy, hipStreamCaptureModeGlobal));
  GIVES(hipErrorIllegalState, hipStreamEndCapture(origin, &graph));
  OK(hipStreamBeginCapture(origin, hipStreamCaptureModeGlobal));
  GIVES(hipErrorIllegalState, hipStreamBeginCapture(origin, hipStreamCaptureModeGlobal));
  std::thread([&] { GIVES(hipErrorStreamCaptureWrongThread, hipStreamEndCapture(origin, &graph)); }).join();
  OK(hipEventRecord(event, origin));
  OK(hipStreamWaitEvent(fork, event));
  append<<<1, 1, 0, fork>>>(value, 1);
  GIVES(hipErrorStreamCaptureUnjoined, hipStreamEndCapture(origin, &graph));
}

CASE(modes_choose_whose_calls_a_capture_forbids) {
  auto allocates_elsewhere = [](hipStreamCaptureMode capture, hipStreamCaptureMode thread) {
    Stream stream;
    void *memory = nullptr;
    OK(hipStreamBeginCapture(stream, capture));
    std::thread([&] {
      OK(hipThreadExchangeStreamCaptureMode(&thread));
      EXPECT(thread == hipStreamCaptureModeGlobal);
      if (hipMalloc(&memory, 4) == hipSuccess) OK(hipFree(memory));
    }).join();
    return memory != nullptr;
  };
  EXPECT(!allocates_elsewhere(hipStreamCaptureModeGlobal, hipStreamCaptureModeGlobal));
  EXPECT(allocates_elsewhere(hipStreamCaptureModeGlobal, hipStreamCaptureModeRelaxed));
  EXPECT(allocates_elsewhere(hipStreamCaptureModeThreadLocal, hipStreamCaptureModeGlobal));
  EXPECT(allocates_elsewhere(hipStreamCaptureModeRelaxed, hipStreamCaptureModeGlobal));
}
