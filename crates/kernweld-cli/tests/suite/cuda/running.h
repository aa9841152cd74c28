// With MOCK=running, the mock driver has a GPU that does the program's work, in any order that streams and events allow. Memory
// is the host's, and every kernel mixes its name, its grid and the next word into the word that it is given. Generated code is
// never loaded, as the GPU never seems idle.
#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <random>
#include <sys/mman.h>
#include <thread>

using Flag = std::shared_ptr<bool>;
using Work = std::function<void()>;
struct Step { Flag needs; Work work; };

static const bool is_running = asked("running");
static auto &queues = *new std::map<CUstream, std::deque<Step>>;
// The latest record of each event, and the end of each executable's latest launch.
static auto &marks = *new std::map<void *, Flag>;
static std::minstd_rand dice;

static unsigned &word(CUdeviceptr address) { return *reinterpret_cast<unsigned *>(address); }
static std::deque<Step> &queue_of(CUstream stream) { return queues[stream == CU_STREAM_LEGACY ? nullptr : stream]; }

// Runs one step of some stream, and says whether there was one.
static bool run_a_step() {
  std::vector<std::deque<Step> *> ready;
  for (auto &[_, queue] : queues)
    if (!queue.empty() && (!queue[0].needs || *queue[0].needs)) ready.push_back(&queue);
  if (ready.empty()) return false;
  auto &queue = *ready[dice() % ready.size()];
  if (queue[0].work) queue[0].work();
  return queue.pop_front(), true;
}

static CUresult run_until(std::function<bool()> is_done) {
  while (!is_done()) if (!run_a_step()) abort();
  return CUDA_SUCCESS;
}

static CUresult await(CUstream stream, void *thing) { return queue_of(stream).push_back({marks[thing]}), CUDA_SUCCESS; }
static bool has_fired(void *thing) { return !marks[thing] || *marks[thing]; }

static CUresult mark(CUstream stream, void *thing) {
  Flag flag = marks[thing] = std::make_shared<bool>();
  return queue_of(stream).push_back({nullptr, [=] { *flag = true; }}), CUDA_SUCCESS;
}

// A launch is slow, so that holding launches back pays.
static CUresult submit(CUstream stream, Work work) {
  for (auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(40); std::chrono::steady_clock::now() < end;) {}
  return queue_of(stream).push_back({nullptr, work}), CUDA_SUCCESS;
}

static Work kernel_work(CUfunction function, unsigned grid, CUdeviceptr cell) {
  unsigned name = std::hash<std::string>()(function->name);
  return [=] { word(cell) = word(cell) * 31 + word(cell + 4) + name + grid; };
}

static Work fill_work(CUdeviceptr to, unsigned value, size_t count) { return [=] { std::fill_n(&word(to), count, value); }; }
static Work copy_work(CUdeviceptr to, CUdeviceptr from, size_t bytes) { return [=] { memmove(&word(to), &word(from), bytes); }; }

static Work node_work(CUgraphNode node) {
  if (node->type == CU_GRAPH_NODE_TYPE_MEMSET) return fill_work(node->fill.dst, node->fill.value, node->fill.width);
  if (node->type == CU_GRAPH_NODE_TYPE_MEMCPY) return copy_work(node->copy.dstDevice, node->copy.srcDevice, node->copy.WidthInBytes);
  return kernel_work(node->kernel.func, node->kernel.gridDimX, node->argument);
}

// Its nodes run in a random order that keeps its edges.
static CUresult run_graph(CUgraphExec executable, CUstream stream) {
  std::map<CUgraphNode, int> waiting;
  std::vector<CUgraphNode> ready;
  std::vector<Work> all;
  auto &edges = executable->graph->edges;
  for (auto &[edge, _] : edges) waiting[edge.second]++;
  std::ranges::copy_if(executable->graph->nodes, std::back_inserter(ready), [&](auto node) { return !waiting[node]; });
  while (!ready.empty()) {
    std::swap(ready[dice() % ready.size()], ready.back());
    CUgraphNode node = ready.back();
    ready.pop_back(), all.push_back(node_work(node));
    for (auto next = edges.lower_bound({node, nullptr}); next != edges.end() && next->first.first == node; next++)
      if (!--waiting[next->first.second]) ready.push_back(next->first.second);
  }
  await(stream, executable), submit(stream, [=] { for (const Work &work : all) work(); });
  return mark(stream, executable);
}

static const bool has_started = is_running && [] {
  mmap(reinterpret_cast<void *>(1ull << 40), 1 << 24, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  std::thread([] {
    for (;; usleep(200))
      for (std::lock_guard<std::mutex> guard(lock); dice() % 32 && run_a_step();) {}
  }).detach();
  return true;
}();

#define RUNNING(...) if (is_running) return __VA_ARGS__
