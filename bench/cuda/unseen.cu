// Looks for any sign, but time, of something between it and the driver. With `memory` it needs the GPU to itself.
#include "program.h"
#include <cstring>
#include <cuda.h>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

constexpr unsigned N = 256;
CUstream stream;

// Only a kernel that names its roundings is fused. The bytes of one that does not depend on the assembler's options.
const char *ROUNDED = "fma.rn.f32 %x, %x, 0f3F7AE148, 0f3C23D70A;", *LOOSE = "mul.f32 %x, %x, 0f3F7AE148; add.f32 %x, %x, 0f3C23D70A;";

const std::string SCALE = R"(.version 8.0
.target sm_70
.address_size 64
.visible .entry scale(.param .u64 values) {
  .reg .b32 %i; .reg .b64 %base, %at; .reg .f32 %x;
  ld.param.u64 %base, [values]; cvta.to.global.u64 %base, %base;
  mov.u32 %i, %tid.x; mad.wide.u32 %at, %i, 4, %base;
  ld.global.f32 %x, [%at]; STEP st.global.f32 [%at], %x;
  ret;
})";

// It calls the driver alone, so that the runtime does not hold the primary context.
struct Work {
  CUdeviceptr values;
  CUmodule module;
  CUfunction kernel;
  CUgraphExec executable;

  explicit Work(bool fuses = true, std::vector<CUjit_option> options = {}, std::vector<void *> settings = {}) {
    std::string text = std::string(SCALE).replace(SCALE.find("STEP"), 4, fuses ? ROUNDED : LOOSE);
    CHECK(cuModuleLoadDataEx(&module, text.c_str(), options.size(), options.data(), settings.data()));
    CHECK(cuModuleGetFunction(&kernel, module, "scale"));
    CHECK(cuMemAlloc(&values, 4 * N));
    std::vector<float> start(N);
    for (unsigned i = 0; i < N; i++) start[i] = 1.f / (i + 3);
    CHECK(cuMemcpyHtoD(values, start.data(), 4 * N));
    CHECK(cuCtxSynchronize());
    CUgraph graph;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (int count = 0; count < 12; count++) CHECK(step(stream, values));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    CHECK(cuGraphDestroy(graph));
    printf("expect %s\n", fuses ? "fused" : "unchanged");
  }

  CUresult step(CUstream on, CUdeviceptr at) const {
    void *arguments[] = {&at};
    return cuLaunchKernel(kernel, 1, 1, 1, N, 1, 1, 0, on, arguments, nullptr);
  }

  // For long enough that plans are compiled, loaded and timed.
  void run(const char *name, const std::function<void(int)> &launch) const {
    for (int count = 0; count < 250; count++) {
      launch(count);
      CHECK(cuStreamSynchronize(stream));
      if (count < 20) usleep(15000);
    }
    unsigned words[N], hash = 0;
    CHECK(cuMemcpyDtoH(words, values, sizeof words));
    for (unsigned word : words) hash = hash * 31 + word;
    printf("%s: %08x\n", name, hash);
  }

  void run(const char *name) const { run(name, [&](int) { CHECK(cuGraphLaunch(executable, stream)); }); }
};

CUcontext current() {
  CUcontext context;
  CHECK(cuCtxGetCurrent(&context));
  return context;
}

CUcontext start() {
  CUcontext primary;
  CHECK(cuDevicePrimaryCtxRetain(&primary, 0));
  CHECK(cuCtxSetCurrent(primary));
  CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return primary;
}

void contexts(CUcontext primary) {
  Work works[2];
  CUcontext second;
  for (Work &work : works) work.run("contexts");
  CHECK(cuCtxCreate(&second, nullptr, 0, 0));
  printf("in another context: %d", cuGraphLaunch(works[0].executable, stream));
  printf(" %d\n", cuGraphExecDestroy(works[0].executable));
  printf("it is still current: %d\n", current() == second);
  CHECK(cuCtxDestroy(second));
  printf("the one below it: %d\n", current() == primary);
  CHECK(cuCtxSetCurrent(nullptr));
  printf("in no context: %d", cuGraphLaunch(works[1].executable, stream));
  printf(" %d", cuGraphLaunch(works[1].executable, nullptr));
  printf(" %d", works[1].step(nullptr, works[1].values));
  printf(" %d\n", cuGraphExecDestroy(works[1].executable));
  printf("none is current: %d\n", !current());
  CHECK(cuCtxSetCurrent(primary));
  CHECK(cuCtxSynchronize());
}

void assembler_options() {
  Work(false, {CU_JIT_OPTIMIZATION_LEVEL}, {nullptr}).run("not optimised");
  Work(false, {CU_JIT_GENERATE_DEBUG_INFO}, {reinterpret_cast<void *>(1)}).run("for debugging");
  Work(true, {CU_JIT_MAX_REGISTERS}, {reinterpret_cast<void *>(32)}).run("few registers");
}

void captures(unsigned flags) {
  Work work;
  CUstream other;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  CHECK(cuStreamCreate(&other, flags));
  work.run("captures", [&](int count) {
    if (count % 5 == 0) return [&] { CHECK(cuGraphLaunch(work.executable, stream)); }();
    CUgraph graph;
    size_t nodes;
    CHECK(cuStreamBeginCapture(other, mode));
    CHECK(work.step(other, work.values));
    CHECK(cuGraphLaunch(work.executable, stream));
    CHECK(work.step(stream, work.values));
    CHECK(cuStreamEndCapture(other, &graph));
    CHECK(cuGraphGetNodes(graph, nullptr, &nodes) || nodes != 1 || cuGraphDestroy(graph));
  });
  // The stream of the last launch is captured, while the next is made on another.
  CUgraph graph;
  size_t nodes;
  CHECK(cuGraphLaunch(work.executable, stream));
  CHECK(cuStreamBeginCapture(stream, mode));
  CHECK(cuGraphLaunch(work.executable, other));
  CHECK(cuStreamEndCapture(stream, &graph) || cuGraphGetNodes(graph, nullptr, &nodes));
  CHECK(cuThreadExchangeStreamCaptureMode(&mode));
  printf("%zu nodes, and the thread's mode is %d\n", nodes, mode);
  CHECK(cuCtxSynchronize());
}

void errors_and_forks() {
  Work work;
  work.run("errors");
  CUdeviceptr base;
  size_t bytes;
  CHECK(cuMemGetAddressRange(&base, &bytes, work.values + 8));
  printf("%zu bytes, from %lld\n", bytes, (long long)(base - work.values));
  for (int status : {cuGraphLaunch(nullptr, stream), cuLaunchKernel(nullptr, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr),
                     cuLaunchKernel(work.kernel, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr), cuMemcpy2DAsync(nullptr, stream),
                     cuEventRecord(nullptr, stream), cuStreamWaitEvent(stream, nullptr, 0), cuStreamDestroy(nullptr),
                     cuGraphExecDestroy(nullptr), cuMemFree(work.values + 8)})
    printf("status %d\n", status);

  CHECK(work.step(stream, 256));
  for (int count = 0; count < 3; count++) {
    printf("after a fault: %d", cuStreamSynchronize(stream));
    printf(" %d\n", cuGraphLaunch(work.executable, stream));
  }

  // Driver 580 never reports a fault that comes after a fork.
  if (!fork()) alarm(5), _exit(cuGraphLaunch(work.executable, stream) + cuCtxSynchronize());
  int ending;
  wait(&ending);
  printf("a forked child ends with %d\n", ending);
}

void release() {
  unsigned flags;
  int is_active;
  CHECK(cuCtxSetCurrent(nullptr));
  CHECK(cuDevicePrimaryCtxRelease(0));
  CHECK(cuDevicePrimaryCtxGetState(0, &flags, &is_active));
  printf("the primary context is active: %d\n", is_active);
}

// The driver's own tables take a little too.
void memory() {
  size_t before, after, total;
  CUdeviceptr address;
  CHECK(cuMemGetInfo(&before, &total));
  for (int count = 0; count < 2048; count++) CHECK(cuMemAlloc(&address, 1 << 20));
  CHECK(cuMemGetInfo(&after, &total));
  printf("2 GiB take %zu times 256 MiB\n", (before - after) >> 28);
}

int main(int count, char **arguments) {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  printf("before the driver starts: %d\n", cuStreamSynchronize(nullptr));
  CHECK(cuInit(0));
  CUcontext primary = start();
  if (count > 1 && !strcmp(arguments[1], "memory")) return Work().run("memory"), memory(), 0;
  contexts(primary), assembler_options(), captures(CU_STREAM_NON_BLOCKING), captures(CU_STREAM_DEFAULT), release();
  start(), Work().run("in a new context");
  CHECK(cuDevicePrimaryCtxReset(0));
  start(), errors_and_forks();
}
