// ../../workloads/ode.hip as loops. A thread takes a tile of pendulums through every step, so that its data stays in
// the nearest cache and the calls of sinf do not wait for each other.
#include "../harness.h"

enum { N = 30000, STEPS = 50, TILE = 200 };
static const float DT = 0.01f;
static float *angles, *speeds;

static void run(void) {
#pragma omp parallel for
  for (int first = 0; first < N; first += TILE) {
    float *restrict angle = angles + first, *restrict speed = speeds + first;
    float turn[4][TILE], pull[4][TILE], trial[TILE];
    for (int step = 0; step < STEPS; step++) {
      for (int stage = 0; stage < 4; stage++) {
        float scale = stage == 3 ? DT : DT / 2;
        for (int i = 0; i < TILE; i++) {
          trial[i] = stage ? angle[i] + scale * turn[stage - 1][i] : angle[i];
          turn[stage][i] = stage ? speed[i] + scale * pull[stage - 1][i] : speed[i];
        }
        for (int i = 0; i < TILE; i++) pull[stage][i] = -sinf(trial[i]) - 0.1f * turn[stage][i];
      }
      for (int i = 0; i < TILE; i++) {
        angle[i] += DT / 6 * (turn[0][i] + 2 * turn[1][i] + 2 * turn[2][i] + turn[3][i]);
        speed[i] += DT / 6 * (pull[0][i] + 2 * pull[1][i] + 2 * pull[2][i] + pull[3][i]);
      }
    }
  }
}

int main(void) {
  angles = random_floats(N, -2, 2);
  speeds = random_floats(N, -1, 1);
  return measure("ode", run, angles, N);
}
