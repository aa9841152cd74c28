// Cases that need a process to themselves, or whose output the test reads.
#include "case.h"
#include <hip/hiprtc.h>
#include <sys/wait.h>
#include <unistd.h>

__device__ int started = 7;

__global__ void store(int *to) { *to = 1; }
__global__ void give_up() { __builtin_trap(); }
__global__ void spin_for_20_seconds() {
  for (auto start = wall_clock64(); wall_clock64() - start < 20'000'000'000;) {}
}

static hipError_t run_in_a_child(hipKernelNodeParams faulty) {
  int *value;
  OK(hipMalloc(&value, 4));
  Graph graph, child;
  child.add(hipGraphAddKernelNode, {}, &faulty);
  graph.add(hipGraphAddChildGraphNode, {graph.append(value, 1)}, child);
  OK(hipGraphLaunch(Exec(graph), nullptr));
  return hipStreamSynchronize(nullptr);
}

CASE(wild_address) {
  void *wild = (void *)64, *args[] = {&wild};
  GIVES(hipErrorIllegalAddress, run_in_a_child({{1}, nullptr, (void *)store, {1}, args}));
}

CASE(trap) { GIVES(hipErrorLaunchFailure, run_in_a_child({{1}, nullptr, (void *)give_up, {1}})); }

__global__ void guard(const int *value) {
  if (*value == 12) __builtin_trap();
}

CASE(trap_guards) {
  Buffer checked({1}), committed({0});
  Stream stream;
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  append<<<1, 1, 0, stream>>>(checked, 2), guard<<<1, 1, 0, stream>>>(checked), store<<<1, 1, 0, stream>>>(committed);
  // Once it is destroyed, the fault can give only the node's number.
  Exec exec{Graph(stream.handle)};
  OK(hipGraphLaunch(exec, stream));
  GIVES(hipErrorLaunchFailure, hipStreamSynchronize(stream));
  EXPECT(checked.holds({12}) && committed.holds({0}));
}

CASE(freed_buffer) {
  Graph graph;
  int *value;
  OK(hipMalloc(&value, 4));
  graph.append(value, 1);
  Exec exec(graph);
  OK(hipFree(value));
  INVALID(hipGraphLaunch(exec, nullptr));
}

template <class Work> static void in_a_fork(Work work) {
  int status = -1;
  if (pid_t child = fork()) waitpid(child, &status, 0);
  else alarm(20), work(), exit(0);
  EXPECT(status == 0);
}

CASE(forks) {
  in_a_fork([] { OK(hipDeviceSynchronize()); });
  Graph graph;
  int *value;
  OK(hipMalloc(&value, 4));
  graph.append(value, 1);
  Exec exec(graph);
  OK(hipGraphLaunch(exec, nullptr));
  in_a_fork([&] {
    GIVES(hipErrorNotInitialized, hipGraphLaunch(exec, nullptr));
    GIVES(hipErrorNotInitialized, hipDeviceSynchronize());
  });
  OK(hipGraphLaunch(exec, nullptr));
  OK(hipDeviceSynchronize());
}

CASE(exit_with_work_pending) {
  hipStream_t stream;
  hipGraph_t graph;
  hipGraphExec_t exec;
  OK(hipStreamCreate(&stream));
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  spin_for_20_seconds<<<1, 1, 0, stream>>>();
  OK(hipLaunchHostFunc(stream, [](void *) { fputs("the exit waited for the work", stderr); }, nullptr));
  OK(hipStreamEndCapture(stream, &graph));
  OK(hipGraphInstantiateWithFlags(&exec, graph, 0));
  OK(hipGraphLaunch(exec, hipStreamPerThread));
  OK(hipGraphLaunch(exec, stream));
}

CASE(spoilt_capture) {
  Stream stream;
  void *memory;
  hipGraph_t graph;
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  GIVES(hipErrorStreamCaptureUnsupported, hipMalloc(&memory, 4));
  GIVES(hipErrorStreamCaptureUnsupported, hipDeviceSynchronize());
  GIVES(hipErrorStreamCaptureInvalidated, hipStreamEndCapture(stream, &graph));
}

CASE(cannot_start) {
  int count = 1;
  void *memory;
  EXPECT(hipGetDeviceCount(&count) != hipSuccess && count == 0 && hipMalloc(&memory, 4) != hipSuccess);
}

CASE(reset) {
  int *memory, value = 8;
  hipStream_t stream;
  OK(hipMalloc(&memory, 4));
  OK(hipStreamCreate(&stream));
  OK(hipMemcpyToSymbol(started, &value, 4));
  append<<<1, 1, 0, stream>>>(memory, 1);
  OK(hipDeviceReset());
  INVALID(hipFree(memory));
  GIVES(hipErrorContextIsDestroyed, hipStreamQuery(stream));
  OK(hipMemcpyFromSymbol(&value, started, 4));
  Buffer fresh({value});
  append<<<1, 1>>>(fresh, 1);
  EXPECT(fresh.holds({71}));
}

CASE(draw) {
  Buffer value({0});
  Graph graph, child;
  child.append(value, 2);
  graph.add(hipGraphAddChildGraphNode, {graph.append(value, 1)}, child);
  OK(hipGraphDebugDotPrint(graph, "drawing.dot", 0));
  GIVES(hipErrorOperatingSystem, hipGraphDebugDotPrint(graph, "no such folder/drawing.dot", 0));
  Exec(graph).run();
}

/// Runs a kernel of `module` that writes `step` to its argument, in a graph that outlives the module.
static void check_module(hipModule_t module, const char *kernel, const char *variable) {
  hipFunction_t function, again;
  OK(hipModuleGetFunction(&function, module, kernel));
  OK(hipModuleGetFunction(&again, module, kernel));
  EXPECT(function == again);
  GIVES(hipErrorNotFound, hipModuleGetFunction(&again, module, "absent"));
  void *step;
  size_t bytes;
  OK(hipModuleGetGlobal(&step, &bytes, module, variable));
  EXPECT(bytes == 4 && download(step, 1) == Ints{5});
  OK(hipMemsetD32(step, 6, 1));

  Buffer value({0});
  void *args[] = {&value.address};
  hipKernelNodeParams params{{1}, nullptr, function, {1}, args}, got;
  Graph graph;
  hipGraphNode_t node = graph.add(hipGraphAddKernelNode, {}, &params);
  OK(hipGraphKernelNodeGetParams(node, &got));
  OK(hipModuleUnload(module));
  GIVES(hipErrorInvalidDeviceFunction, hipGraphKernelNodeSetParams(node, &params));
  graph.append(value, 1, {node});
  Exec(graph).run();
  EXPECT(got.func == function && value.holds({61}));
}

CASE(module_text) {
  hipModule_t module;
  GIVES(hipErrorInvalidImage, hipModuleLoadData(&module, "\177ELF"));
  GIVES(hipErrorInvalidImage, hipModuleLoadData(&module, ".version 7.0 nonsense"));
  GIVES(hipErrorFileNotFound, hipModuleLoad(&module, "no such file"));
  OK(hipModuleLoadData(&module, ".version 7.0\r\n.target sm_70\r\n.address_size 64\r\n"
                                ".visible .global .u32 step = 5;\r\n"
                                ".visible .entry take(.param .u64 to) { .reg .u64 %a; .reg .u32 %v;\r\n"
                                "ld.param.u64 %a, [to]; ld.global.u32 %v, [step]; st.u32 [%a], %v; ret; }"));
  check_module(module, "take", "step");
}

CASE(module_file) {
  hipModule_t module;
  OK(hipModuleLoad(&module, arguments[0]));
  check_module(module, "take", "step");
}

CASE(rtc) {
  const char *header = "namespace n { __device__ int step = FIVE; }", *name = "step.h", *option = "-DFIVE=5", *kernel,
             *variable;
  hiprtcProgram program;
  EXPECT(!hiprtcCreateProgram(&program,
                              "#include \"step.h\"\ntemplate <class T> __global__ void take(T *to) { *to = n::step; }",
                              "take.hip", 1, &header, &name));
  EXPECT(!hiprtcAddNameExpression(program, "take<int>") && !hiprtcAddNameExpression(program, "&n::step"));
  EXPECT(hiprtcGetLoweredName(program, "take<int>", &kernel) == HIPRTC_ERROR_NO_LOWERED_NAMES_BEFORE_COMPILATION);

  size_t bytes;
  EXPECT(hiprtcCompileProgram(program, 0, nullptr) == HIPRTC_ERROR_COMPILATION &&
         !hiprtcGetProgramLogSize(program, &bytes));
  std::vector<char> text(bytes);
  EXPECT(!hiprtcGetProgramLog(program, text.data()) && strstr(text.data(), "FIVE"));

  hipDeviceProp_t properties;
  OK(hipGetDeviceProperties(&properties, 0));
  std::string architecture = std::string("--gpu-architecture=") + properties.gcnArchName;
  const char *options[] = {option, architecture.c_str()};
  EXPECT(!hiprtcCompileProgram(program, 2, options) && !hiprtcGetCodeSize(program, &bytes));
  text.resize(bytes);
  EXPECT(!hiprtcGetCode(program, text.data()));
  EXPECT(!hiprtcGetLoweredName(program, "take<int>", &kernel) && !hiprtcGetLoweredName(program, "&n::step", &variable));
  EXPECT(hiprtcGetLoweredName(program, "take<char>", &name) == HIPRTC_ERROR_NAME_EXPRESSION_NOT_VALID);
  hipModule_t module;
  OK(hipModuleLoadData(&module, text.data()));
  check_module(module, kernel, variable);
  EXPECT(!hiprtcDestroyProgram(&program) && hiprtcGetCodeSize(program, &bytes) == HIPRTC_ERROR_INVALID_PROGRAM);
}
