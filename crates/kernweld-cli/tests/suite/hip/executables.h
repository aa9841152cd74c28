// Instantiating, launching and updating.

CASE(a_cycle_is_refused_with_a_node_on_it) {
  Graph graph;
  hipGraphNode_t root = graph.add(hipGraphAddEmptyNode, {}), a = graph.add(hipGraphAddEmptyNode, {root});
  hipGraphNode_t b = graph.add(hipGraphAddEmptyNode, {a}), culprit;
  OK(hipGraphAddDependencies(graph, &b, &a, 1));
  hipGraphExec_t exec;
  char log[200], short_log[] = "untouched";
  INVALID(hipGraphInstantiate(&exec, graph, &culprit, log, sizeof log));
  EXPECT((culprit == a || culprit == b) && strstr(log, "cycle"));
  INVALID(hipGraphInstantiate(&exec, graph, nullptr, short_log, 4));
  EXPECT(strlen(short_log) == 3 && short_log[4] == 'u');
  hipGraphInstantiateParams params{nullptr, hipGraphInstantiateFlagUpload};
  INVALID(hipGraphInstantiateWithParams(&exec, graph, &params));
  EXPECT(params.result_out == hipGraphInstantiateInvalidStructure && params.errNode_out == culprit);

  OK(hipGraphRemoveDependencies(graph, &b, &a, 1));
  hipGraphInstantiateParams stray = params;
  stray.uploadStream = reinterpret_cast<hipStream_t>(8);
  INVALID(hipGraphInstantiateWithParams(nullptr, graph, &stray));
  INVALID(hipGraphInstantiateWithParams(&exec, nullptr, &stray));
  GIVES(hipErrorContextIsDestroyed, hipGraphInstantiateWithParams(&exec, graph, &stray));
  OK(hipGraphInstantiateWithParams(&exec, graph, &params));
  unsigned long long flags;
  OK(hipGraphExecGetFlags(exec, &flags));
  EXPECT(params.result_out == hipGraphInstantiateSuccess && !params.errNode_out && flags == params.flags);
  OK(hipGraphExecDestroy(exec));
  GIVES(hipErrorNotSupported, hipGraphInstantiateWithFlags(&exec, graph, hipGraphInstantiateFlagDeviceLaunch));
  INVALID(hipGraphInstantiateWithFlags(&exec, graph, 1ull << 32));
}

CASE(launches_already_made_survive_updates_and_destruction) {
  Buffer value({0});
  Stream stream;
  Graph graph;
  hipGraphNode_t node = graph.append(value, 2, {graph.append(value, 1)});
  hipGraphExec_t exec;
  OK(hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
  OK(hipGraphUpload(exec, stream));
  OK(hipGraphLaunch(exec, stream));
  OK(hipGraphExecKernelNodeSetParams(exec, node, Append(value, 3)));
  OK(hipGraphLaunch(exec, stream));
  OK(hipGraphNodeSetEnabled(exec, node, 0));
  OK(hipGraphLaunch(exec, stream));
  unsigned enabled;
  OK(hipGraphNodeGetEnabled(exec, node, &enabled));
  OK(hipGraphExecDestroy(exec));
  OK(hipStreamSynchronize(stream));
  Exec(graph).run();
  EXPECT(enabled == 0 && value.holds({1213112}));
}

CASE(a_whole_graph_update_says_why_it_is_refused) {
  Buffer value({0});
  int on_host = 0;
  auto build = [&](Graph &graph, int digit) {
    return graph.add(hipGraphAddMemcpyNode1D, {graph.append(value, digit)}, &on_host, value.address, 4,
                     hipMemcpyDefault);
  };
  Graph first, same, longer, other_kind, reversed;
  build(first, 1), build(same, 2), build(longer, 9);
  longer.append(value, 9);
  hipGraphNode_t empty = other_kind.add(hipGraphAddEmptyNode, {other_kind.append(value, 9)}), copy = build(reversed, 9);
  OK(hipGraphMemcpyNodeSetParams1D(copy, value, &on_host, 4, hipMemcpyDefault));

  Exec exec(first);
  auto updates = [&](hipGraph_t graph, hipGraphExecUpdateResult reason, hipGraphNode_t blamed) {
    hipGraphNode_t culprit;
    hipGraphExecUpdateResult result;
    hipError_t code = hipGraphExecUpdate(exec, graph, &culprit, &result);
    exec.run();
    return code == (reason ? hipErrorGraphExecUpdateFailure : hipSuccess) && result == reason && culprit == blamed;
  };
  EXPECT(updates(longer, hipGraphExecUpdateErrorTopologyChanged, nullptr));
  EXPECT(updates(other_kind, hipGraphExecUpdateErrorNodeTypeChanged, empty));
  EXPECT(updates(reversed, hipGraphExecUpdateErrorParametersChanged, copy));
  EXPECT(updates(same, hipGraphExecUpdateSuccess, nullptr));
  EXPECT(on_host == 1112);
}

CASE(only_its_own_live_nodes_address_an_executable) {
  Buffer value({0});
  Graph graph;
  hipGraphNode_t removed = graph.append(value, 1), empty = graph.add(hipGraphAddEmptyNode, {});
  Exec exec(graph);
  OK(hipGraphDestroyNode(removed));
  for (hipGraphNode_t node : {removed, empty, graph.append(value, 2)}) {
    INVALID(hipGraphExecKernelNodeSetParams(exec, node, Append(value, 3)));
    INVALID(hipGraphNodeSetEnabled(exec, node, 0));
  }
  exec.run();
  EXPECT(value.holds({1}));

  hipGraph_t clone;
  OK(hipGraphClone(&clone, graph));
  hipGraphNode_t orphan = listed(hipGraphGetNodes, clone).back();
  Exec survivor(clone);
  OK(hipGraphExecKernelNodeSetParams(survivor, orphan, Append(value, 4)));
  INVALID(hipGraphExecKernelNodeSetParams(survivor, (hipGraphNode_t)((char *)orphan + 1), Append(value, 5)));
  OK(hipGraphDestroy(clone));
  INVALID(hipGraphExecKernelNodeSetParams(survivor, orphan, Append(value, 5)));
  survivor.run();
  EXPECT(value.holds({14}));
}

CASE(threads_build_and_launch_at_once) {
  std::vector<std::thread> threads;
  for (int digit = 1; digit <= 4; digit++) {
    threads.emplace_back([digit] {
      Buffer value({0});
      for (int round = 0; round < 3; round++) {
        Graph graph;
        graph.append(value, 0, {graph.append(value, digit)});
        Exec(graph).run();
      }
      EXPECT(value.holds({101010 * digit}));
    });
  }
  for (std::thread &thread : threads) thread.join();
}
