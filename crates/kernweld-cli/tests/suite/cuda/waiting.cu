// Kernels whose texts would give the graph's own module variables.
#include "watching.cu"

KERNEL(semaphore) { while (atomicSub(cell, 1) <= 0) atomicAdd(cell, 1); }
KERNEL(semaphore_that_prints) { while (atomicSub(cell, 1) <= 0) atomicAdd(cell, 1), printf("."); }
KERNEL(await_turn) { for (int turn = cell[1]; atomicCAS(cell, turn, turn + 1) != turn;) {} }

KERNEL(take_tickets) { for (int ticket; (ticket = atomicAdd(cell, 1)) < 100;) cell[1 + ticket] = ticket; }
KERNEL(append_and_print) {
  for (int i = 0; i < cell[1]; i++) {
    int place = atomicAdd(cell, cell[2]);
    if (place < 100) cell[3 + place] = i;
    else printf("full");
  }
}
KERNEL(print_the_time) { printf("%lld", clock64()); }
