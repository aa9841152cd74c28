// Each kind of node but copies: adding it, reading it back, and setting it in a graph and in an executable.

struct Mixed {
  char small;
  double wide;
  short last;
};

__global__ void sum_arguments(char first, Mixed mixed, int *total, short last) {
  extern __shared__ int scratch[];
  scratch[100] = first + mixed.small + int(mixed.wide) + mixed.last + last;
  *total = scratch[100];
}

CASE(kernel_arguments_are_copied_when_the_node_is_added) {
  Buffer value({0});
  Graph graph;
  Append params(value, 1);
  hipGraphNode_t first = graph.add(hipGraphAddKernelNode, {}, params);
  params.digit = 2;
  graph.add(hipGraphAddKernelNode, {first}, params);
  params.digit = 9;
  Exec(graph).run();
  EXPECT(value.holds({12}));
}

CASE(kernel_arguments_come_in_a_buffer) {
  Buffer total({0});
  struct {
    char first;
    Mixed mixed;
    int *total;
    short last;
  } packed{1, {20, 300, 4000}, total, 10000};
  size_t size = sizeof packed;
  void *extra[] = {HIP_LAUNCH_PARAM_BUFFER_SIZE, &size, HIP_LAUNCH_PARAM_BUFFER_POINTER, &packed, HIP_LAUNCH_PARAM_END};
  hipKernelNodeParams params{{1}, extra, (void *)sum_arguments, {1}, nullptr, 512}, got;
  Graph graph;
  hipGraphNode_t node = graph.add(hipGraphAddKernelNode, {}, &params);
  Exec(graph).run();
  EXPECT(total.holds({14321}));

  OK(hipGraphKernelNodeGetParams(node, &got));
  EXPECT(got.sharedMemBytes == 512 && static_cast<Mixed *>(got.kernelParams[1])->wide == 300);
  params.kernelParams = got.kernelParams;
  INVALID(hipGraphKernelNodeSetParams(node, &params));
  params.kernelParams = nullptr;
  size = 8;
  INVALID(hipGraphKernelNodeSetParams(node, &params));
}

CASE(kernel_parameters_that_were_read_are_a_copy_to_edit_and_set) {
  Buffer value({0});
  Graph graph;
  hipGraphNode_t node = graph.append(value, 1), twin;
  hipKernelNodeParams params, twins;
  OK(hipGraphKernelNodeGetParams(node, &params));
  EXPECT(params.func == (void *)append && *(int **)params.kernelParams[0] == value.address);
  hipGraph_t cloned;
  OK(hipGraphClone(&cloned, graph));
  Graph clone(cloned);

  *(int *)params.kernelParams[1] = 2;
  OK(hipGraphNodeFindInClone(&twin, node, clone));
  OK(hipGraphKernelNodeGetParams(twin, &twins));
  Exec exec(graph);
  exec.run();
  OK(hipGraphKernelNodeSetParams(node, &params));
  Exec(graph).run();
  exec.run();
  OK(hipGraphExecKernelNodeSetParams(exec, node, &params));
  exec.run();
  Exec(clone).run();
  EXPECT(value.holds({12121}));
}

CASE(kernel_attributes_are_checked_kept_and_copied) {
  Buffer value({0});
  Graph graph;
  hipGraphNode_t first = graph.append(value, 1), second = graph.append(value, 2, {first});
  hipKernelNodeAttrValue window{{value, hipAccessPropertyPersisting, 0.5f, hipAccessPropertyStreaming, 4}}, one, got;
  one.cooperative = 1;
  OK(hipGraphKernelNodeSetAttribute(first, hipKernelNodeAttributeAccessPolicyWindow, &window));
  OK(hipGraphKernelNodeSetAttribute(first, hipKernelNodeAttributeCooperative, &one));
  window.accessPolicyWindow.hitRatio = 1.5f;
  INVALID(hipGraphKernelNodeSetAttribute(first, hipKernelNodeAttributeAccessPolicyWindow, &window));
  INVALID(hipGraphKernelNodeSetAttribute(first, hipKernelNodeAttrID(3), &one));
  OK(hipGraphKernelNodeSetParams(first, Append(value, 3)));
  OK(hipGraphKernelNodeCopyAttributes(first, second));
  OK(hipGraphKernelNodeGetAttribute(second, hipKernelNodeAttributeAccessPolicyWindow, &got));
  EXPECT(got.accessPolicyWindow.hitRatio == 0.5f);
  OK(hipGraphKernelNodeGetAttribute(second, hipKernelNodeAttributeCooperative, &got));
  EXPECT(got.cooperative == 1);
  Exec(graph).run();
  EXPECT(value.holds({32}));
}

CASE(bad_kernel_nodes_are_refused) {
  Graph graph;
  auto add = [&](auto spoil) {
    hipGraphNode_t node;
    Append params(nullptr, 0);
    spoil(params);
    return hipGraphAddKernelNode(&node, graph, nullptr, 0, params);
  };
  GIVES(hipErrorInvalidDeviceFunction, add([](Append &params) { params.func = (void *)count_call; }));
  INVALID(add([](Append &params) { params.func = nullptr; }));
  INVALID(add([](Append &params) { params.gridDim.y = 0; }));
  INVALID(add([](Append &params) { params.blockDim = {64, 64}; }));
  INVALID(add([](Append &params) { params.sharedMemBytes = -1; }));
  INVALID(add([](Append &params) { params.kernelParams = nullptr; }));
  INVALID(add([](Append &params) { params.pointers[1] = nullptr; }));
  EXPECT(listed(hipGraphGetNodes, graph).empty());
}

CASE(fills_count_elements_and_skip_the_pitch) {
  Buffer values(Ints(8, 0));
  hipMemsetParams params{values, 2, 2, 16, 0x0102, 3}, got;
  Graph graph;
  hipGraphNode_t node = graph.add(hipGraphAddMemsetNode, {}, &params);
  OK(hipGraphMemsetNodeGetParams(node, &got));
  EXPECT(got.dst == values && got.width == 3 && got.height == 2 && got.pitch == 16 && got.value == 0x0102);
  Exec exec(graph);
  exec.run();
  EXPECT(values.holds({0x01020102, 0x0102, 0, 0, 0x01020102, 0x0102, 0, 0}));

  HIP_MEMSET_NODE_PARAMS zero{values, 16, 0, 2, 3, 2};
  OK(hipDrvGraphExecMemsetNodeSetParams(exec, node, &params, nullptr));
  auto set = hipDrvGraphExecMemsetNodeSetParams;
  OK(set(exec, node, &zero, nullptr));
  params.width = 4;
  INVALID(hipGraphExecMemsetNodeSetParams(exec, node, &params));
  exec.run();
  EXPECT(values.holds(Ints(8, 0)));
}

CASE(bad_fills_are_refused) {
  Buffer values(Ints(8, 0));
  Graph graph;
  hipGraphNode_t node;
  const size_t huge = size_t(1) << 62;
  // Destination, element size, height, pitch, value, width.
  hipMemsetParams good{values, 4, 2, 16, 0, 4},
      bad[] = {{nullptr, 4, 1, 0, 0, 1},       {values, 3, 1, 0, 0, 1},  {values, 4, 0, 16, 0, 1},
               {values, 4, 1, 0, 0, 0},        {values, 4, 2, 12, 0, 4}, {values, 4, 1, 0, 0, 9},
               {values, 4, 3, 16, 0, 1},       {&node, 4, 1, 0, 0, 1},   {values, 4, 1, 0, 0, huge + 1},
               {values, 4, huge + 1, 16, 0, 1}};
  for (auto &params : bad) INVALID(hipGraphAddMemsetNode(&node, graph, nullptr, 0, &params));
  INVALID(hipGraphAddMemsetNode(nullptr, graph, nullptr, 0, &good));
  INVALID(hipGraphAddMemsetNode(&node, nullptr, nullptr, 0, &good));
  INVALID(hipGraphAddMemsetNode(&node, graph, nullptr, 1, &good));
  INVALID(hipGraphAddMemsetNode(&node, graph, nullptr, 0, nullptr));
  EXPECT(listed(hipGraphGetNodes, graph).empty());
  OK(hipGraphAddMemsetNode(&node, graph, nullptr, 0, &good));
}

CASE(host_nodes_call_what_was_last_set) {
  std::atomic<int> first{0}, second{0};
  hipHostNodeParams params{count_call, &first}, other{count_call, &second}, none{}, got;
  Graph graph;
  hipGraphNode_t node = graph.add(hipGraphAddHostNode, {}, &params);
  Exec exec(graph);
  OK(hipGraphHostNodeSetParams(node, &other));
  INVALID(hipGraphHostNodeSetParams(node, &none));
  OK(hipGraphHostNodeGetParams(node, &got));
  exec.run();
  EXPECT(got.userData == &second && first == 1 && second == 0);
  OK(hipGraphExecHostNodeSetParams(exec, node, &other));
  exec.run();
  EXPECT(first == 1 && second == 1);
}

CASE(a_child_is_a_clone_that_can_be_reached_and_replaced) {
  Buffer value({0});
  Graph graph, other;
  hipGraphNode_t first = graph.append(value, 1), node;
  hipGraphNode_t child = graph.add(hipGraphAddChildGraphNode, {first}, graph.handle);
  OK(hipGraphKernelNodeSetParams(first, Append(value, 2)));
  Exec exec(graph);
  exec.run();

  hipGraph_t inner;
  OK(hipGraphChildGraphNodeGetGraph(child, &inner));
  INVALID(hipGraphDestroy(inner));
  OK(hipGraphExecKernelNodeSetParams(exec, listed(hipGraphGetNodes, inner).at(0), Append(value, 3)));
  exec.run();
  INVALID(hipGraphExecChildGraphNodeSetParams(exec, child, other));
  other.append(value, 4);
  OK(hipGraphExecChildGraphNodeSetParams(exec, child, other));
  exec.run();
  EXPECT(value.holds({212324}));

  INVALID(hipGraphAddChildGraphNode(&node, graph, nullptr, 0, nullptr));
  OK(hipGraphDestroyNode(child));
  INVALID(hipGraphAddEmptyNode(&node, inner, nullptr, 0));
}

CASE(event_nodes_record_and_wait) {
  Buffer value({0});
  Event start, stop, other;
  Graph graph, follower;
  hipGraphNode_t begun = graph.add(hipGraphAddEventRecordNode, {}, start);
  hipGraphNode_t done = graph.add(hipGraphAddEventRecordNode, {graph.append(value, 1, {begun})}, other);
  hipGraphNode_t wait = follower.add(hipGraphAddEventWaitNode, {}, other);
  follower.append(value, 2, {wait});
  OK(hipGraphEventWaitNodeSetEvent(wait, stop));
  hipEvent_t got;
  OK(hipGraphEventWaitNodeGetEvent(wait, &got));
  EXPECT(got == stop);
  INVALID(hipGraphEventRecordNodeGetEvent(wait, &got));

  Exec first(graph), second(follower);
  OK(hipGraphExecEventRecordNodeSetEvent(first, done, stop));
  Stream one, two;
  OK(hipGraphLaunch(first, one));
  OK(hipGraphLaunch(second, two));
  OK(hipStreamSynchronize(two));
  EXPECT(value.holds({12}));
  float milliseconds = -1;
  OK(hipEventElapsedTime(&milliseconds, start, stop));
  EXPECT(milliseconds > 0);
  GIVES(hipErrorInvalidHandle, hipEventElapsedTime(&milliseconds, start, other));
}

static size_t graph_memory(hipGraphMemAttributeType attribute) {
  size_t bytes;
  OK(hipDeviceGetGraphMemAttribute(0, attribute, &bytes));
  return bytes;
}

CASE(what_a_graph_allocates_lives_until_it_is_freed) {
  hipMemAllocNodeParams params{{hipMemAllocationTypePinned, hipMemHandleTypeNone, {hipMemLocationTypeDevice, 0}}}, got;
  params.bytesize = 4096;
  {
    Graph graph;
    hipGraphNode_t node = graph.add(hipGraphAddMemAllocNode, {}, &params);
    OK(hipGraphMemAllocNodeGetParams(node, &got));
    EXPECT(got.dptr == params.dptr && got.bytesize == 4096);
    hipMemsetParams fill{params.dptr, 4, 1, 0, 7, 1024};
    graph.add(hipGraphAddMemsetNode, {node}, &fill);
    Exec exec(graph, hipGraphInstantiateFlagAutoFreeOnLaunch);
    hipGraphExec_t second;
    GIVES(hipErrorNotSupported, hipGraphInstantiateWithFlags(&second, graph, 0));
    exec.run();
    exec.run();
  }
  EXPECT(download(params.dptr, 1024) == Ints(1024, 7) && graph_memory(hipGraphMemAttrUsedMemCurrent) >= 4096);

  Graph frees;
  void *freed;
  OK(hipGraphMemFreeNodeGetParams(frees.add(hipGraphAddMemFreeNode, {}, params.dptr), &freed));
  Exec(frees).run();
  EXPECT(freed == params.dptr);
  GIVES(hipErrorInvalidValue, hipFree(freed));
}

CASE(allocation_nodes_take_over_what_their_own_and_other_graphs_have_freed) {
  hipMemAllocNodeParams params{{hipMemAllocationTypePinned, hipMemHandleTypeNone, {hipMemLocationTypeDevice, 0}}};
  params.bytesize = 64 << 20;
  size_t zero = 0;
  OK(hipDeviceGraphMemTrim(0));
  OK(hipDeviceSetGraphMemAttribute(0, hipGraphMemAttrReservedMemHigh, &zero));
  size_t before = graph_memory(hipGraphMemAttrReservedMemHigh);
  Graph graphs[8];
  for (Graph &graph : graphs) {
    Nodes last;
    for (int round = 0; round < 8; round++) {
      last = {graph.add(hipGraphAddMemAllocNode, last, &params)};
      last = {graph.add(hipGraphAddMemFreeNode, last, params.dptr)};
    }
  }
  EXPECT(graph_memory(hipGraphMemAttrReservedMemHigh) == before);
  for (Graph &graph : graphs) Exec(graph).run();
  EXPECT(graph_memory(hipGraphMemAttrUsedMemHigh) >= params.bytesize);
  EXPECT(graph_memory(hipGraphMemAttrReservedMemCurrent) <= before && graph_memory(hipGraphMemAttrUsedMemCurrent) <= before);
  Exec(graphs[0]).run();
  size_t most = graph_memory(hipGraphMemAttrReservedMemHigh);
  EXPECT(params.bytesize <= most && most <= before + params.bytesize);
}

CASE(the_generic_calls_take_every_kind) {
  Graph graph, child;
  Nodes last;
  auto add = [&](hipGraphNodeType type, auto describe) {
    hipGraphNodeParams params{type};
    describe(params);
    last = {graph.add(hipGraphAddNode, last, &params)};
    EXPECT(type_of(last[0]) == type);
    return params;
  };
  Event event;
  std::atomic<int> calls{0};
  int result = 0;
  int *memory =
      (int *)add(hipGraphNodeTypeMemAlloc, [](auto &params) {
        params.alloc.poolProps = {hipMemAllocationTypePinned, hipMemHandleTypeNone, {hipMemLocationTypeDevice, 0}};
        params.alloc.bytesize = 4;
      }).alloc.dptr;
  hipGraphNodeParams fill = add(hipGraphNodeTypeMemset, [&](auto &params) { params.memset = {memory, 4, 1, 0, 1, 1}; });
  hipGraphNode_t filled = last[0];
  Append two(memory, 2);
  add(hipGraphNodeTypeKernel, [&](auto &params) { params.kernel = two; });
  child.append(memory, 3);
  add(hipGraphNodeTypeGraph, [&](auto &params) { params.graph.graph = child; });
  add(hipGraphNodeTypeEmpty, [](auto &) {});
  add(hipGraphNodeTypeEventRecord, [&](auto &params) { params.eventRecord.event = event; });
  add(hipGraphNodeTypeWaitEvent, [&](auto &params) { params.eventWait.event = event; });
  add(hipGraphNodeTypeHost, [&](auto &params) { params.host = {count_call, &calls}; });
  add(hipGraphNodeTypeMemcpy, [&](auto &params) {
    params.memcpy.copyParams = {nullptr, {}, {memory, 4}, nullptr, {}, {&result, 4}, {4, 1, 1}, hipMemcpyDefault};
  });
  add(hipGraphNodeTypeMemFree, [&](auto &params) { params.free.dptr = memory; });

  fill.memset.value = 4;
  OK(hipGraphNodeSetParams(filled, &fill));
  INVALID(hipGraphNodeSetParams(last[0], &fill));
  Exec exec(graph);
  exec.run();
  EXPECT(result == 423 && calls == 1);
  fill.memset.value = 5;
  OK(hipGraphExecNodeSetParams(exec, filled, &fill));
  exec.run();
  EXPECT(result == 523);
}
