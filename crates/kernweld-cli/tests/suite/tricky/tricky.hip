// Runs tricky work launch by launch and as a graph, and compares all memory.
//
// `tricky FIRST COUNT` runs the random sequences of those seeds, updates each graph a few times, and prints the shortest
// failing sequence that it can find. `tricky` runs fixed graphs, and prints the name of each that agrees.
#include <algorithm>
#include <cstdio>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "kernels.h"

#define OK(call)                                                                                                       \
  if (hipError_t code = call) exit(fprintf(stderr, "line %d: %s\n", __LINE__, hipGetErrorName(code)) != 0)

const int REGIONS = 6;
/// Three parts of one allocation, another allocation, a device variable, and pinned memory. Then one of floats.
Word *regions[REGIONS + 1], **slot;
hipStream_t stream;

/// The seeds of one step. An update that changes only `numbers` keeps the step's pointers and shape.
struct Step {
  unsigned kind, places, numbers;
  bool is_enabled = true;
};

/// Most steps of a sequence share a shape and a few regions, so that they depend on each other and fuse.
struct Theme {
  unsigned seed;
  std::vector<Step> steps;
};

std::string submit(unsigned theme, Step step) {
  std::mt19937 usual(theme), places(step.places), numbers(step.numbers);
  auto pick = [](std::mt19937 &random, std::vector<int> from) { return from[random() % from.size()]; };
  int used = pick(usual, {3, 3, 4, 5, 6}), strays = pick(usual, {0, 10, 40});
  std::mt19937 &shape = int(places() % 100) < strays ? places : usual;
  int block = pick(shape, {4, 32, 32, 48, 64, 100, 128, 256}), grid = pick(shape, {1, 1, 2, 3, 8});
  int n = std::max(1, grid * block - pick(shape, {0, 0, 1, 5, 37})), k = numbers() % 16;
  if (int(numbers() % 100) < strays) n = 1 + numbers() % n;

  int order[REGIONS] = {0, 1, 2, 3, 4, 5};
  std::rotate(order, order + usual() % 2, order + 5);
  for (int at = 0; at < 3; at++) std::swap(order[at], order[at + places() % (used - at)]);
  int shifts[3];
  for (int &shift : shifts) shift = int(places() % 100) < strays ? pick(places, {1, 2, 4, 32}) : 0;
  Word *out = regions[order[0]] + 64 + shifts[0], *x = regions[order[1]] + 64 + shifts[1];
  Word *y = regions[order[2]] + 64 + shifts[2];
  float *floats = (float *)regions[REGIONS], factor = 0.7f + k / 17.f;

  std::string name;
  auto is = [&, kind = step.kind % (kernels.size() + 16)](const char *other) mutable {
    return name = other, kind-- == kernels.size();
  };
  if (size_t kind = step.kind % (kernels.size() + 16); kind < kernels.size()) {
    name = kernels[kind].name;
    if (kernels[kind].needs_warps) block = (block + 31) / 32 * 32;
    kernels[kind].kernel<<<grid, block, 1024, stream>>>(out, x, y, n, k);
  } else if (is("in_three_dimensions")) {
    dim3 threads(block % 7 + 2, 4, 1 + grid % 2), blocks(grid % 3 + 1, 2, 2);
    in_three_dimensions<<<blocks, threads, 0, stream>>>(out, x, threads.x * blocks.x - k % 2, 7);
  } else if (is("packed_arguments")) {
    Packed packed{char(k), out, short(-k), {x, y, x + 9}, Word(size_t(y)), Word(size_t(y) >> 32)};
    packed_arguments<<<grid, block, 0, stream>>>(packed, k & 1, n);
  } else if (is("strided")) {
    strided<<<grid, block, 0, stream>>>(out + 2048, x, k & 1 ? -1 : k & 2 ? -2 : 1, std::min(n, 1000));
  } else if (is("between")) {
    between<<<grid, block, 0, stream>>>(out, out + n + k, k & 1 ? x : nullptr);
  } else if (is("at_a_distance")) {
    at_a_distance<<<grid, block, 0, stream>>>(x, (char *)(k & 1 ? out : y) - (char *)x, n);
  } else if (is("store_pointer")) {
    store_pointer<<<1, 1, 0, stream>>>(slot, k & 1 ? out : x);
  } else if (is("follow_pointer")) {
    follow_pointer<<<grid, block, 0, stream>>>(slot, n);
  } else if (is("multiply")) {
    multiply<<<grid, block, 0, stream>>>(floats, factor, n);
  } else if (is("add")) {
    add<<<grid, block, 0, stream>>>(floats, factor, n);
  } else if (is("approximate")) {
    approximate<<<grid, block, 0, stream>>>(floats, factor, n);
  } else if (is("fill words")) {
    OK(hipMemsetD32Async(out, k * 0x01234567, n, stream));
  } else if (is("fill bytes")) {
    OK(hipMemsetAsync((char *)out + k, 0x80 + k, n, stream));
  } else if (is("copy words")) {
    OK(hipMemcpyAsync(out, x, 4 * n, hipMemcpyDefault, stream));
  } else if (is("copy bytes")) {
    OK(hipMemcpyAsync((char *)out + k % 4, (char *)x + k / 4, n, hipMemcpyDefault, stream));
  } else if (is("copy rows")) {
    OK(hipMemcpy2DAsync(out, 64 + k, x, 128, 40 + k, 1 + n % 9, hipMemcpyDefault, stream));
  } else if (is("copy to constants")) {
    OK(hipMemcpyToSymbolAsync(constants, x, sizeof constants, 0, hipMemcpyDefault, stream));
  }
  OK(hipGetLastError());
  for (int at = 0; at < 3; at++) name += " " + std::to_string(order[at]) + "+" + std::to_string(shifts[at]);
  char rest[80];
  snprintf(rest, sizeof rest, " <<<%d, %d>>> n=%d k=%d%s\n", grid, block, n, k, step.is_enabled ? "" : " (disabled)");
  return name + rest;
}

/// All memory, after `work` has run twice from the same start.
std::vector<Word> outcome(const std::function<void()> &work) {
  static const std::vector<Word> start = [] {
    std::vector<Word> words(REGION * (REGIONS + 1));
    std::mt19937 random;
    for (size_t at = 0; at < words.size(); at++) words[at] = at < REGION * REGIONS ? random() : random() >> 9 | 127 << 23;
    return words;
  }();
  std::vector<Word> end = start;
  Word *first = regions[0] + 64;
  OK(hipMemcpy(slot, &first, sizeof first, hipMemcpyDefault));
  OK(hipMemcpyToSymbol(constants, start.data(), sizeof constants));
  for (int at = 0; at <= REGIONS; at++) OK(hipMemcpy(regions[at], &start[at * REGION], 4 * REGION, hipMemcpyDefault));
  work(), work();
  // The CPU device lives through a fault, so the search for a shorter sequence can go on.
  if (hipStreamSynchronize(stream) && hipGetLastError()) return {};
  for (int at = 0; at <= REGIONS; at++) OK(hipMemcpy(&end[at * REGION], regions[at], 4 * REGION, hipMemcpyDefault));
  return end;
}

/// Nothing if the graph agrees with the launches, and otherwise an account of each round.
std::string disagreement(Theme theme) {
  std::string account;
  hipGraph_t first = nullptr;
  hipGraphExec_t exec;
  std::vector<hipGraphNode_t> nodes(theme.steps.size());
  bool agrees = true;
  for (int round = 0; round < 4 && agrees; round++) {
    account += "round " + std::to_string(round) + ":\n";
    hipGraph_t graph;
    OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    for (Step step : theme.steps) account += "  " + submit(theme.seed, step);
    OK(hipStreamEndCapture(stream, &graph));
    if (size_t count = nodes.size(); round == 0) {
      OK(hipGraphInstantiateWithFlags(&exec, first = graph, 0));
      OK(hipGraphGetNodes(graph, nodes.data(), &count));
    } else {
      hipGraphNode_t culprit;
      hipGraphExecUpdateResult result;
      // A copy may not turn to or from pinned memory.
      bool is_updated = hipGraphExecUpdate(exec, graph, &culprit, &result) == hipSuccess;
      OK(hipGraphDestroy(graph));
      if (!is_updated && hipGetLastError() && result == hipGraphExecUpdateErrorParametersChanged) break;
      for (size_t at = 0; at < count; at++) OK(hipGraphNodeSetEnabled(exec, nodes[at], theme.steps[at].is_enabled));
    }
    auto launches = [&] {
      for (Step step : theme.steps) {
        if (step.is_enabled) submit(theme.seed, step);
      }
    };
    auto replay = [&] { OK(hipGraphLaunch(exec, stream)); };
    std::vector<Word> expected = outcome(launches);
    agrees = !expected.empty() && outcome(replay) == expected;
    for (Step &step : theme.steps) {
      std::mt19937 random(step.places + round);
      if (step.places % 3 == 0) step.numbers = random();
      if (round == 2 && random() % 8 == 0) step.places++;
      if (round == 2 && random() % 8 == 0) step.is_enabled = false;
    }
  }
  OK(hipGraphExecDestroy(exec));
  OK(hipGraphDestroy(first));
  return agrees ? "" : account;
}

/// A few kinds of step, among them the plainest kernels, sometimes repeated as a loop would repeat them.
Theme generate(unsigned seed) {
  std::mt19937 random(seed);
  std::vector<unsigned> kinds{seed, unsigned(random() % 3)};
  for (int more = random() % 4; more > 0; more--) kinds.push_back(random());
  Theme theme{unsigned(random())};
  for (int count = 3 + random() % 6; count > 0; count--) {
    unsigned kind = theme.steps.size() == 1 ? seed : kinds[random() % kinds.size()];
    theme.steps.push_back({kind, unsigned(random()), unsigned(random())});
  }
  std::vector<Step> body = theme.steps;
  for (int more = random() % 4 ? 0 : 4; more > 0; more--) theme.steps.insert(theme.steps.end(), body.begin(), body.end());
  return theme;
}

void run_fixed(const std::string &name, const std::function<void()> &work) {
  hipGraph_t graph;
  hipGraphExec_t exec;
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  work();
  OK(hipStreamEndCapture(stream, &graph));
  OK(hipGraphInstantiateWithFlags(&exec, graph, 0));
  std::vector<Word> expected = outcome(work);
  bool agrees = !expected.empty() && outcome([&] { OK(hipGraphLaunch(exec, stream)); }) == expected;
  printf("%s%s\n", name.c_str(), agrees ? "" : " DIFFERS");
  OK(hipGraphExecDestroy(exec));
  OK(hipGraphDestroy(graph));
}

void run_all_fixed() {
  Word *a = regions[0] + 64, *b = regions[1] + 64, *c = regions[2] + 64, *d = regions[3] + 64, *pinned = regions[5];
  auto launch = [](Kernel kernel, Word *out, const Word *x, const Word *y) {
    kernel<<<2, 64, 1024, stream>>>(out, x, y, 120, 5);
  };
  for (Listed listed : kernels) {
    run_fixed(listed.name, [&] { launch(mix, b, a, c), launch(listed.kernel, a, b, c), launch(mix, c, a, b); });
  }

  // The kernels on either side share no bytes that are written, so only what lies between can keep them apart.
  auto between = [&](const char *name, const std::function<void()> &work) {
    run_fixed(name, [&] { launch(mix, a, c, c), work(), launch(mix, b, c, c); });
  };
  between("a fill", [&] { OK(hipMemsetAsync(d, 1, 333, stream)); });
  between("a copy", [&] { OK(hipMemcpyAsync(d, c, 333, hipMemcpyDefault, stream)); });
  between("a copy to the host", [&] { OK(hipMemcpyAsync(pinned, a, 333, hipMemcpyDefault, stream)); });
  between("a host function", [&] { OK(hipLaunchHostFunc(stream, [](void *word) { ++*(Word *)word; }, pinned)); });
  between("pinned memory", [&] { launch(mix, pinned, c, c); });
  between("a loaded pointer", [&] { follow_pointer<<<2, 64, 0, stream>>>(slot, 120); });
  between("a volatile store", [&] { store_volatile<<<1, 1, 0, stream>>>(d); });
  between("a flag", [&] { set_flag<<<1, 1, 0, stream>>>(d); });
  between("a fence", [&] { count_after_a_fence<<<1, 1, 0, stream>>>(d); });
  between("a ticket", [&] { take_a_ticket<<<1, 1, 0, stream>>>(d); });
  between("a retry loop", [&] { multiply_atomically<<<2, 64, 0, stream>>>(d); });
  between("an allocation", [&] {
    Word *scratch;
    OK(hipMallocAsync(&scratch, 4 * REGION, stream));
    launch(overwrite, scratch, a, c), launch(mix, d, scratch, c);
    OK(hipFreeAsync(scratch, stream));
  });
}

int main(int arguments, char **words) {
  OK(hipStreamCreate(&stream));
  OK(hipMalloc(&slot, sizeof *slot));
  OK(hipMalloc(&regions[0], 3 * 4 * REGION));
  regions[1] = regions[0] + REGION, regions[2] = regions[1] + REGION;
  OK(hipMalloc(&regions[3], 4 * REGION));
  OK(hipGetSymbolAddress((void **)&regions[4], table));
  OK(hipHostMalloc(&regions[5], 4 * REGION));
  OK(hipMalloc(&regions[REGIONS], 4 * REGION));
  if (arguments < 3) return run_all_fixed(), 0;

  int first = atoi(words[1]), count = atoi(words[2]), failed = 0;
  for (int seed = first; seed < first + count; seed++) {
    Theme theme = generate(seed);
    if (disagreement(theme).empty()) continue;
    for (size_t at = theme.steps.size(); at-- > 0 && theme.steps.size() > 1;) {
      Theme shorter = theme;
      shorter.steps.erase(shorter.steps.begin() + at);
      if (!disagreement(shorter).empty()) theme = shorter;
    }
    printf("seed %d differs\n%s", seed, disagreement(theme).c_str());
    fflush(stdout);
    failed++;
  }
  printf("%d of %d agree\n", count - failed, count);
  return failed != 0;
}
