// Host nodes in a chain, a tree and a wavefront, as a HIP graph and as a oneTBB flow graph with the same functions.
// Prints a JSON line for each, with the median time of launch plus wait. KERNWELD_THREADS sets both thread counts.
#include <hip/hip_runtime_api.h>
#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <thread>
#include <vector>

namespace flow = oneapi::tbb::flow;
using Clock = std::chrono::steady_clock;

// A node mixes its predecessors' values into its own, so a run that skips a node or an edge ends with other values.
struct Node {
    const Node* before[2] = {};
    uint64_t value = 1;
    int rounds = 0;
};

[[gnu::noinline]] static void work(void* data) {
    Node& node = *static_cast<Node*>(data);
    uint64_t value = node.value;
    for (const Node* earlier : node.before)
        if (earlier) value += earlier->value;
    for (int round = 0; round < node.rounds; ++round) value = (value ^ value >> 29) * 0x9e3779b97f4a7c15;
    node.value = value;
}

struct Shape {
    const char* name;
    void (*link)(Node* node, int index, int side);
};

static const Shape SHAPES[] = {
    {"chain", [](Node* node, int index, int) { node->before[0] = node - 1; }},
    {"tree", [](Node* node, int index, int) { node->before[0] = node - index + (index - 1) / 2; }},
    {"wavefront",
     [](Node* node, int index, int side) {
         node->before[0] = index % side ? node - 1 : nullptr;
         node->before[1] = index >= side ? node - side : nullptr;
     }},
};

static std::vector<Node> make(const Shape& shape, int side, int rounds) {
    std::vector<Node> nodes(side * side, Node{{}, 1, rounds});
    for (int index = 1; index < side * side; ++index) shape.link(&nodes[index], index, side);
    return nodes;
}

static void check(hipError_t error) {
    if (error == hipSuccess) return;
    fprintf(stderr, "%s\n", hipGetErrorString(error));
    exit(1);
}

struct HipGraph {
    hipGraphExec_t executable;
    hipStream_t stream;

    explicit HipGraph(std::vector<Node>& nodes) {
        hipGraph_t graph;
        check(hipGraphCreate(&graph, 0));
        std::vector<hipGraphNode_t> handles(nodes.size());
        for (Node& node : nodes) {
            std::vector<hipGraphNode_t> after;
            for (const Node* earlier : node.before)
                if (earlier) after.push_back(handles[earlier - nodes.data()]);
            hipHostNodeParams call = {work, &node};
            check(hipGraphAddHostNode(&handles[&node - nodes.data()], graph, after.data(), after.size(), &call));
        }
        check(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
        check(hipGraphDestroy(graph));
        check(hipStreamCreate(&stream));
    }

    ~HipGraph() {
        check(hipGraphExecDestroy(executable));
        check(hipStreamDestroy(stream));
    }

    void run() {
        check(hipGraphLaunch(executable, stream));
        check(hipStreamSynchronize(stream));
    }
};

struct FlowGraph {
    flow::graph graph;
    std::deque<flow::continue_node<flow::continue_msg>> handles;

    explicit FlowGraph(std::vector<Node>& nodes) {
        for (Node& node : nodes) {
            handles.emplace_back(graph, [&node](flow::continue_msg) { work(&node); });
            for (const Node* earlier : node.before)
                if (earlier) flow::make_edge(handles[earlier - nodes.data()], handles.back());
        }
    }

    void run() {
        handles.front().try_put({});
        graph.wait_for_all();
    }
};

// Takes turns with the rival, whose threads are first given time to fall asleep.
template <class Graph> static void take_turn(Graph& graph, int runs, std::vector<double>& micros) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    for (int run = -2; run < runs; ++run) {
        auto start = Clock::now();
        graph.run();
        if (run >= 0) micros.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    }
}

static double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

static void compare(const Shape& shape, int side, int rounds, int threads) {
    std::vector<Node> ours = make(shape, side, rounds), theirs = make(shape, side, rounds);
    HipGraph hip(ours);
    FlowGraph tbb(theirs);
    std::vector<double> hip_micros, tbb_micros;
    const int runs = std::clamp(2'000'000 / (side * side * (rounds / 32 + 1)) / 8, 3, 200);
    for (int turn = 0; turn < 7; ++turn) {
        take_turn(hip, runs, hip_micros);
        take_turn(tbb, runs, tbb_micros);
    }
    if (!std::equal(ours.begin(), ours.end(), theirs.begin(), [](auto& a, auto& b) { return a.value == b.value; })) {
        fprintf(stderr, "%s: the two graphs' values differ\n", shape.name);
        exit(1);
    }
    printf("{\"shape\": \"%s\", \"nodes\": %d, \"rounds\": %d, \"threads\": %d, \"kernweld_us\": %.1f, \"onetbb_us\": %.1f}\n",
           shape.name, side * side, rounds, threads, median(hip_micros), median(tbb_micros));
    fflush(stdout);
}

int main() {
    setenv("KERNWELD_DEVICE", "cpu", 1);
    hipDeviceProp_t device;
    check(hipGetDeviceProperties(&device, 0));
    const int threads = device.multiProcessorCount;
    oneapi::tbb::global_control limit(oneapi::tbb::global_control::max_allowed_parallelism, threads);
    oneapi::tbb::task_arena(threads).execute([&] {
        for (auto [side, rounds] : {std::pair{32, 1}, {256, 1}, {64, 600}})
            for (const Shape& shape : SHAPES) compare(shape, side, rounds, threads);
    });
}
