// ../../workloads/lstm.hip as loops, in the same order of steps and layers.
#include "../harness.h"

enum { LAYERS = 8, STEPS = 24, WIDTH = 128 };
static float *hidden[LAYERS + 1], *weights[LAYERS], *cell[LAYERS];

static float sigmoid(float x) { return 1 / (1 + expf(-x)); }

static float product(const float *row, const float *input, const float *before) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int j = 0; j < WIDTH; j++) sum += row[j] * input[j] + row[WIDTH + j] * before[j];
  return sum;
}

static void run(void) {
#pragma omp parallel
  for (int t = 1; t <= STEPS; t++)
    for (int l = 0; l < LAYERS; l++) {
      float *input = hidden[l] + t * WIDTH, *output = hidden[l + 1] + t * WIDTH;
#pragma omp for
      for (int i = 0; i < WIDTH; i++) {
        float gates[4];
        for (int g = 0; g < 4; g++) gates[g] = product(weights[l] + (g * WIDTH + i) * 2 * WIDTH, input, output - WIDTH);
        cell[l][i] = sigmoid(gates[1]) * cell[l][i] + sigmoid(gates[0]) * tanhf(gates[2]);
        output[i] = sigmoid(gates[3]) * tanhf(cell[l][i]);
      }
    }
}

int main(void) {
  for (int l = 0; l <= LAYERS; l++) hidden[l] = random_floats((STEPS + 1) * WIDTH, -1, 1);
  for (int l = 0; l < LAYERS; l++) {
    weights[l] = random_floats(4 * 2 * WIDTH * WIDTH, -0.2f, 0.2f);
    // The workload draws a buffer for the gates here.
    random_floats(4 * WIDTH, 0, 1);
    cell[l] = random_floats(WIDTH, 0, 1);
  }
  return measure("lstm", run, hidden[LAYERS], (STEPS + 1) * WIDTH);
}
