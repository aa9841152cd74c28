// Named cases. A program runs the case that its argument names, or all of them, and prints how many passed.
#pragma once
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <hip/hip_runtime.h>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#define EXPECT(...) expect(bool(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define GIVES(code, ...) gives(code, __VA_ARGS__, #__VA_ARGS__, __FILE__, __LINE__)
#define OK(...) GIVES(hipSuccess, __VA_ARGS__)
#define INVALID(...) GIVES(hipErrorInvalidValue, __VA_ARGS__)
#define CASE(name)                                                                                                     \
  static void name();                                                                                                  \
  static const bool name##_listed = (cases.push_back({#name, name}), true);                                            \
  static void name()

static std::vector<std::pair<std::string, void (*)()>> cases;
/// The arguments after the case's name.
static char **arguments;

static void expect(bool holds, const char *text, const char *file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: %s\n", file, line, text);
  exit(1);
}

static void gives(hipError_t wanted, hipError_t got, const char *text, const char *file, int line) {
  if (got != wanted) fprintf(stderr, "got %s, not %s\n", hipGetErrorName(got), hipGetErrorName(wanted));
  expect(got == wanted, text, file, line);
}

int main(int count, char **words) {
  int passed = 0;
  arguments = words + 2;
  for (auto &[name, body] : cases) {
    if (count > 1 && name != words[1]) continue;
    body();
    passed++;
  }
  printf("%d passed\n", passed);
  return passed == 0;
}

using Ints = std::vector<int>;

/// Order shows in the result: each run appends a decimal digit.
__global__ void append(int *values, int digit) { values[threadIdx.x] = values[threadIdx.x] * 10 + digit; }

static Ints download(const void *from, size_t count) {
  Ints values(count);
  OK(hipMemcpy(values.data(), from, count * sizeof(int), hipMemcpyDeviceToHost));
  return values;
}

/// Device memory that converts to its address.
struct Buffer {
  int *address;
  size_t count;
  explicit Buffer(const Ints &values) : count(values.size()) {
    OK(hipMalloc(&address, count * sizeof(int)));
    OK(hipMemcpy(address, values.data(), count * sizeof(int), hipMemcpyHostToDevice));
  }
  Buffer(const Buffer &) = delete;
  ~Buffer() { OK(hipFree(address)); }
  operator int *() const { return address; }
  bool holds(const Ints &values) const { return download(address, count) == values; }
};

struct Stream {
  hipStream_t handle;
  Stream() { OK(hipStreamCreate(&handle)); }
  Stream(const Stream &) = delete;
  ~Stream() { OK(hipStreamDestroy(handle)); }
  operator hipStream_t() const { return handle; }
};

struct Event {
  hipEvent_t handle;
  Event() { OK(hipEventCreate(&handle)); }
  Event(const Event &) = delete;
  ~Event() { OK(hipEventDestroy(handle)); }
  operator hipEvent_t() const { return handle; }
};

/// The parameters of one thread of `append`.
struct Append : hipKernelNodeParams {
  int *values, digit;
  void *pointers[2] = {&values, &digit};
  Append(int *values, int digit) : hipKernelNodeParams{}, values(values), digit(digit) {
    func = (void *)append;
    kernelParams = pointers;
  }
  Append(const Append &) = delete;
  operator const hipKernelNodeParams *() const { return this; }
};

using Nodes = std::vector<hipGraphNode_t>;

struct Graph {
  hipGraph_t handle;
  Graph() { OK(hipGraphCreate(&handle, 0)); }
  /// Ends a capture.
  explicit Graph(hipStream_t stream) { OK(hipStreamEndCapture(stream, &handle)); }
  explicit Graph(hipGraph_t owned) : handle(owned) {}
  Graph(const Graph &) = delete;
  ~Graph() { OK(hipGraphDestroy(handle)); }
  operator hipGraph_t() const { return handle; }

  /// Adds a node with any hipGraphAdd function.
  template <class Add, class... Rest> hipGraphNode_t add(Add add, const Nodes &after, const Rest &...rest) {
    hipGraphNode_t node;
    OK(add(&node, handle, after.data(), after.size(), rest...));
    return node;
  }
  hipGraphNode_t append(int *values, int digit, const Nodes &after = {}) {
    return add(hipGraphAddKernelNode, after, Append(values, digit));
  }
};

/// The answer of a query that fills a list.
template <class Query, class Of> static Nodes listed(Query query, const Of &of) {
  size_t count = 0;
  OK(query(of, nullptr, &count));
  Nodes nodes(count);
  OK(query(of, nodes.data(), &count));
  return nodes;
}

static hipGraphNodeType type_of(hipGraphNode_t node) {
  hipGraphNodeType type;
  OK(hipGraphNodeGetType(node, &type));
  return type;
}

struct Exec {
  hipGraphExec_t handle;
  explicit Exec(hipGraph_t graph, unsigned long long flags = 0) {
    OK(hipGraphInstantiateWithFlags(&handle, graph, flags));
  }
  Exec(const Exec &) = delete;
  ~Exec() { OK(hipGraphExecDestroy(handle)); }
  operator hipGraphExec_t() const { return handle; }
  void run() const {
    OK(hipGraphLaunch(handle, hipStreamPerThread));
    OK(hipStreamSynchronize(hipStreamPerThread));
  }
};

/// Holds a stream up until it is opened.
struct Gate {
  std::atomic<bool> is_open{false};
  explicit Gate(hipStream_t stream) {
    auto wait = [](void *gate) {
      while (!static_cast<Gate *>(gate)->is_open) std::this_thread::yield();
    };
    OK(hipLaunchHostFunc(stream, wait, this));
  }
};

static void count_call(void *calls) { ++*static_cast<std::atomic<int> *>(calls); }
