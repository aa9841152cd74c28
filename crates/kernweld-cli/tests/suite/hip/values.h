// What HIP 7 added: values in streams, ids, and functions by name.
#include <chrono>

CASE(a_stream_waits_for_each_test_of_a_value) {
  struct Wait {
    unsigned test;
    uint64_t value, mask, holds, frees;
  };
  const Wait waits[] = {{hipStreamWaitValueGte, 5, ~0ull, 4, 0x80000000},   {hipStreamWaitValueEq, 0x30, 0xf0, 0x40, 0x3f},
                        {hipStreamWaitValueAnd, 6, 0xfb, 5, 2},             {hipStreamWaitValueNor, 3, 0xf, 0xc, 0x4},
                        {hipStreamWaitValueGte, 1ull << 32, ~0ull, ~0u, 1ull << 32}};
  uint64_t *word;
  OK(hipExtMallocWithFlags((void **)&word, 8, hipMallocSignalMemory));
  Stream consumer, producer;
  // A GPU may wait for all streams at a kernel's first launch.
  append<<<1, 1>>>(Buffer({0}), 0);
  for (const Wait &wait : waits) {
    Buffer digits({0});
    bool is_wide = wait.value >> 32;
    *word = wait.holds;
    OK(is_wide ? hipStreamWaitValue64(consumer, word, wait.value, wait.test, wait.mask)
               : hipStreamWaitValue32(consumer, word, wait.value, wait.test, wait.mask));
    append<<<1, 1, 0, consumer>>>(digits, 2);
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    GIVES(hipErrorNotReady, hipStreamQuery(consumer));
    append<<<1, 1, 0, producer>>>(digits, 1);
    OK(is_wide ? hipStreamWriteValue64(producer, word, wait.frees, 0) : hipStreamWriteValue32(producer, word, wait.frees, 0));
    OK(hipStreamSynchronize(consumer));
    EXPECT(digits.holds({12}) && *word == wait.frees);
  }
  unsigned unpinned;
  INVALID(hipStreamWriteValue32(producer, &unpinned, 1, 0));
  INVALID(hipStreamWriteValue64(producer, (char *)word + 4, 1, 0));
  INVALID(hipStreamWaitValue32(consumer, word, 1, 4));
  OK(hipFree(word));
}

/// The flag shares no byte with the chain before it, so only the ledger keeps a plan from setting it first.
CASE(a_wait_for_a_value_sees_a_graph_in_its_order) {
  Buffer digits({0}), flag({0}), seen({0});
  Graph graph;
  Nodes last;
  for (int step = 0; step < 300; step++) last = {graph.append(digits, step < 299 ? 0 : 7, last)};
  graph.append(flag, 1, last);
  Exec exec(graph);
  Stream watcher, runner;
  for (int round = 0; round < 12; round++) {
    OK(hipMemset(digits, 0, 4)), OK(hipMemset(flag, 0, 4)), OK(hipDeviceSynchronize());
    if (round % 2) OK(hipGraphLaunch(exec, runner));
    OK(hipStreamWaitValue32(watcher, flag, 1, hipStreamWaitValueEq));
    OK(hipMemcpyAsync(seen, digits, 4, hipMemcpyDeviceToDevice, watcher));
    if (round % 2 == 0) OK(hipGraphLaunch(exec, runner));
    EXPECT(seen.holds({7}));
  }
}

static hipStreamBatchMemOpParams word_step(hipStreamBatchMemOpType operation, int *word, unsigned value) {
  hipStreamBatchMemOpParams step = {};
  step.waitValue.operation = operation, step.waitValue.address = word, step.waitValue.value = value;
  return step;
}

CASE(batches_run_in_streams_and_as_nodes) {
  Buffer words({0, 0, 0});
  Stream stream;
  hipStreamBatchMemOpParams steps[] = {word_step(hipStreamMemOpWaitValue32, words, 1),
                                       word_step(hipStreamMemOpWriteValue32, words + 1, 2)};
  hipBatchMemOpNodeParams params = {nullptr, 2, steps, 0}, found;
  Graph graph;
  hipGraphNode_t node = graph.add(hipGraphAddBatchMemOpNode, {}, &params);
  graph.append(words + 1, 3, {node});
  // Nothing orders this with the wait, which must not hold it up.
  graph.append(words, 1);
  Exec exec(graph);
  exec.run();
  EXPECT(words.holds({1, 23, 0}) && type_of(node) == hipGraphNodeTypeBatchMemOp);

  steps[1].writeValue.value = 4;
  OK(hipGraphBatchMemOpNodeGetParams(node, &found));
  EXPECT(found.count == 2 && found.paramArray[1].writeValue.value == 2);
  OK(hipGraphExecBatchMemOpNodeSetParams(exec, node, &params));
  exec.run();
  steps[1].writeValue.address = words + 2;
  OK(hipStreamBatchMemOp(stream, 2, steps, 0));
  EXPECT(words.holds({11, 43, 4}));
  INVALID(hipStreamBatchMemOp(stream, 0, steps, 0));

  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  OK(hipStreamBatchMemOp(stream, 2, steps, 0));
  Graph captured(stream.handle);
  EXPECT(type_of(listed(hipGraphGetNodes, captured).at(0)) == hipGraphNodeTypeBatchMemOp);
}

CASE(graphs_and_nodes_have_ids) {
  Graph graph;
  graph.add(hipGraphAddEmptyNode, {});
  hipGraphNode_t node = graph.add(hipGraphAddEmptyNode, {});
  unsigned id, local, of_exec;
  unsigned long long tools;
  hipGraph_t owner;
  OK(hipGraphGetId(graph, &id)), OK(hipGraphNodeGetLocalId(node, &local)), OK(hipGraphNodeGetToolsId(node, &tools));
  OK(hipGraphExecGetId(Exec(graph), &of_exec)), OK(hipGraphNodeGetContainingGraph(node, &owner));
  EXPECT(local == 1 && tools == (1ull * id << 32 | 1) && of_exec != id && owner == graph);
  INVALID(hipGraphNodeGetLocalId(nullptr, &local));
}

CASE(functions_are_found_by_name) {
  void *function, *twin;
  hipDriverProcAddressQueryResult status;
  int version;
  OK(hipGetProcAddress("hipRuntimeGetVersion", &function, 700, 0, &status));
  OK(((decltype(&hipRuntimeGetVersion))function)(&version));
  EXPECT(version == HIP_VERSION && HIP_VERSION_MAJOR == 7 && status == HIP_GET_PROC_ADDRESS_SUCCESS);
  OK(hipGetProcAddress("hipMemcpy", &function, 700));
  OK(hipGetProcAddress("hipMemcpy", &twin, 700, HIP_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
  EXPECT(twin && twin != function);
  INVALID(hipGetProcAddress("hipAbsent", &function, 700, 0, &status));
  EXPECT(!function && status == HIP_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
}
