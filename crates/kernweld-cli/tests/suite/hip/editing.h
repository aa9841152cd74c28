// Editing graphs and asking about them, handles, and user objects.

CASE(queries_follow_edits) {
  Graph graph;
  hipGraphNode_t a = graph.add(hipGraphAddEmptyNode, {}), b = graph.add(hipGraphAddEmptyNode, {a});
  hipGraphNode_t c = graph.add(hipGraphAddEmptyNode, {b});
  OK(hipGraphAddDependencies(graph, &a, &c, 1));
  EXPECT(listed(hipGraphGetNodes, graph) == Nodes{a, b, c} && listed(hipGraphGetRootNodes, graph) == Nodes{a});
  EXPECT(listed(hipGraphNodeGetDependencies, c) == Nodes{b, a});
  EXPECT(listed(hipGraphNodeGetDependentNodes, a) == Nodes{b, c});

  Nodes from(4, a), to(4, a);
  size_t count = 4;
  OK(hipGraphGetEdges(graph, from.data(), to.data(), &count));
  EXPECT(count == 3 && from == Nodes{a, b, a, nullptr} && to == Nodes{b, c, c, nullptr});
  count = 1;
  OK(hipGraphGetNodes(graph, to.data(), &count));
  EXPECT(count == 1 && to == Nodes{a, c, c, nullptr});
  INVALID(hipGraphGetEdges(graph, from.data(), nullptr, &count));

  // The second edge is missing, so the first must stay.
  from = {a, c}, to = {b, a};
  INVALID(hipGraphRemoveDependencies(graph, from.data(), to.data(), 2));
  INVALID(hipGraphAddDependencies(graph, &a, &b, 1));
  OK(hipGraphRemoveDependencies(graph, &a, &b, 1));
  OK(hipGraphDestroyNode(a));
  EXPECT(listed(hipGraphGetRootNodes, graph) == Nodes{b} && listed(hipGraphNodeGetDependencies, c) == Nodes{b});
}

CASE(stale_and_foreign_handles_are_errors) {
  Graph graph, other;
  hipGraphNode_t foreign = other.add(hipGraphAddEmptyNode, {}), node, gone_node;
  hipGraph_t gone_graph;
  hipGraphExec_t gone_exec;
  hipStream_t gone_stream;
  hipEvent_t gone_event;
  {
    Graph graph;
    Stream stream;
    Event event;
    gone_node = graph.add(hipGraphAddEmptyNode, {});
    gone_graph = graph, gone_exec = Exec(graph), gone_stream = stream, gone_event = event;
  }
  Exec exec(graph);
  INVALID(hipGraphAddEmptyNode(&node, graph, &foreign, 1));
  void *handles[] = {gone_node, gone_graph, gone_exec, gone_stream, gone_event, &node, (void *)8, (void *)-1};
  for (void *handle : handles) {
    hipGraphNodeType type;
    INVALID(hipGraphNodeGetType((hipGraphNode_t)handle, &type));
    INVALID(hipGraphAddEmptyNode(&node, (hipGraph_t)handle, nullptr, 0));
    INVALID(hipGraphDestroy((hipGraph_t)handle));
    INVALID(hipGraphLaunch((hipGraphExec_t)handle, nullptr));
    INVALID(hipGraphAddEventWaitNode(&node, graph, nullptr, 0, (hipEvent_t)handle));
    INVALID(hipUserObjectRetain((hipUserObject_t)handle));
    INVALID(hipFreeArray((hipArray_t)handle));
    GIVES(hipErrorContextIsDestroyed, hipGraphLaunch(exec, (hipStream_t)handle));
    GIVES(hipErrorInvalidHandle, hipEventSynchronize((hipEvent_t)handle));
    GIVES(hipErrorInvalidHandle, hipModuleUnload((hipModule_t)handle));
  }
  INVALID(hipGraphLaunch((hipGraphExec_t)graph.handle, nullptr));
  INVALID(hipGraphDestroyNode((hipGraphNode_t)exec.handle));
}

CASE(a_user_object_lives_while_anything_holds_it) {
  std::atomic<int> destroyed{0};
  hipUserObject_t object;
  OK(hipUserObjectCreate(&object, &destroyed, count_call, 2, hipUserObjectNoDestructorSync));
  hipGraph_t clone;
  {
    Graph graph;
    OK(hipGraphRetainUserObject(graph, object, 1, hipGraphUserObjectMove));
    OK(hipGraphRetainUserObject(graph, object, 2));
    OK(hipUserObjectRelease(object));
    OK(hipGraphReleaseUserObject(graph, object, 2));
    OK(hipGraphClone(&clone, graph));
    OK(hipGraphReleaseUserObject(graph, object));
    EXPECT(destroyed == 0);
    Exec exec(clone);
    OK(hipGraphDestroy(clone));
    EXPECT(destroyed == 0);
  }
  EXPECT(destroyed == 1);
  INVALID(hipUserObjectRelease(object));
}

CASE(a_user_object_outlasts_a_launch_in_flight) {
  std::atomic<int> destroyed{0};
  hipUserObject_t object;
  OK(hipUserObjectCreate(&object, &destroyed, count_call, 1, hipUserObjectNoDestructorSync));
  Stream stream;
  Graph graph;
  graph.add(hipGraphAddEmptyNode, {});
  OK(hipGraphRetainUserObject(graph, object, 1, hipGraphUserObjectMove));
  hipGraphExec_t exec;
  OK(hipGraphInstantiateWithFlags(&exec, graph, 0));
  OK(hipGraphReleaseUserObject(graph, object));
  Gate gate(stream);
  OK(hipGraphLaunch(exec, stream));
  OK(hipGraphExecDestroy(exec));
  int early = destroyed;
  gate.is_open = true;
  OK(hipStreamSynchronize(stream));
  EXPECT(early == 0);
  while (destroyed == 0) std::this_thread::yield();
}
