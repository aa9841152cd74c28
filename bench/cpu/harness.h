// What ../workloads/workload.h does for a HIP program, for one in C: the same data, checksum, timing and JSON line.
#pragma once
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static float uniform(void) {
  static unsigned state = 1;
  state = state * 1664525u + 1013904223u;
  return (state >> 8) / 16777216.f;
}

static struct { float *values, *initial; size_t bytes; } buffers[256];
static int buffer_count;

// Aligned as hipMalloc's memory is.
static float *random_floats(size_t count, float low, float high) {
  float *values = aligned_alloc(256, (count * sizeof(float) + 255) / 256 * 256);
  for (size_t i = 0; i < count; i++) values[i] = low + (high - low) * uniform();
  buffers[buffer_count].values = values;
  buffers[buffer_count].bytes = count * sizeof(float);
  buffers[buffer_count++].initial = memcpy(malloc(count * sizeof(float)), values, count * sizeof(float));
  return values;
}

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static double setting(const char *name, double otherwise) { return getenv(name) ? atof(getenv(name)) : otherwise; }

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

// After the first `run`, `result` holds the workload's answer.
static int measure(const char *name, void (*run)(void), const float *result, size_t count) {
  run();
  double checksum = 0;
  for (size_t i = 0; i < count; i++) checksum += fabs(result[i]) * (1 + i % 7);
  for (double end = microseconds() + 1e6 * setting("WARMUP_S", 3); microseconds() < end;) run();
  // As in a HIP workload, the timed runs start again from the initial state.
  for (int i = 0; i < buffer_count; i++) memcpy(buffers[i].values, buffers[i].initial, buffers[i].bytes);
  run();
  size_t replays = setting("REPLAYS", 41);
  double *times = calloc(replays, sizeof(double));
  for (size_t i = 0; i < replays; i++) {
    double start = microseconds();
    run();
    times[i] = microseconds() - start;
  }
  qsort(times, replays, sizeof(double), ascending);
  printf("{\"workload\": \"%s\", \"replay_us\": %.1f, \"checksum\": %.7g}\n", name, times[replays / 2], checksum);
  return 0;
}
