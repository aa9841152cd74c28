// 20 rounds of PageRank in fixed point on each of 6 sparse graphs: loops whose length is data, and atomic scatters.
#include "workload.h"

constexpr int GRAPHS = 6, PAGES = 3000, ROUNDS = 20;

struct Web { int *first, *targets; unsigned *rank, *incoming; };

__global__ void scatter(Web web) {
  int page = thread_index();
  if (page >= PAGES) return;
  int first = web.first[page], end = web.first[page + 1];
  unsigned share = web.rank[page] / (end - first);
  for (int link = first; link < end; link++) atomicAdd(web.incoming + web.targets[link], share);
}

__global__ void damp(Web web) {
  int page = thread_index();
  if (page < PAGES) web.rank[page] = 15000 + web.incoming[page] / 20 * 17;
}

int main() {
  Web webs[GRAPHS];
  for (Web &web : webs) {
    std::vector<int> first{0}, targets;
    for (int page = 0; page < PAGES; page++) {
      for (int links = 1 + uniform() * 8; links > 0; links--) targets.push_back(uniform() * PAGES);
      first.push_back(targets.size());
    }
    std::vector<unsigned> ranks(PAGES, 100000);
    web = {device_copy(first), device_copy(targets), device_copy(ranks), device_copy(ranks)};
  }
  return measure("pagerank", [&](hipStream_t s) {
    for (Web web : webs)
      for (int round = 0; round < ROUNDS; round++) {
        CHECK(hipMemsetAsync(web.incoming, 0, PAGES * 4, s));
        scatter<<<blocks_for(PAGES), 256, 0, s>>>(web);
        damp<<<blocks_for(PAGES), 256, 0, s>>>(web);
      }
  }, webs[3].rank, PAGES);
}
