// Low-pass filters 12 signals of 1,024 complex doubles by FFT, a kernel for each stage: butterflies whose stride doubles.
#include "workload.h"

constexpr int SIGNALS = 12, BITS = 10, N = 1 << BITS;

__global__ void butterflies(const double2 *from, double2 *to, const double2 *twiddles, int span, double sign) {
  int i = thread_index(), k = i & (span - 1), at = 2 * (i - k) + k;
  double2 a = from[i], b = from[i + N / 2], w = twiddles[k * (N / 2 / span)];
  double re = b.x * w.x - b.y * w.y * sign, im = b.x * w.y * sign + b.y * w.x;
  to[at] = make_double2(a.x + re, a.y + im);
  to[at + span] = make_double2(a.x - re, a.y - im);
}

__global__ void attenuate(double2 *spectrum) {
  int i = thread_index(), frequency = min(i, N - i);
  double gain = 1.0 / N / (1 + frequency * frequency / 4096.0);
  spectrum[i] = make_double2(spectrum[i].x * gain, spectrum[i].y * gain);
}

int main() {
  std::vector<double2> roots(N / 2), samples(SIGNALS * N);
  for (int k = 0; k < N / 2; k++) roots[k] = make_double2(cos(2 * M_PI * k / N), sin(2 * M_PI * k / N));
  for (double2 &sample : samples) sample = make_double2(uniform(), 0);
  double2 *twiddles = device_copy(roots), *signals = device_copy(samples), *scratch = device_copy(samples);
  return measure("fft", [&](hipStream_t s) {
    for (int signal = 0; signal < SIGNALS; signal++) {
      double2 *from = signals + signal * N, *to = scratch + signal * N;
      for (double sign : {-1, 1}) {
        for (int stage = 0; stage < BITS; stage++, std::swap(from, to))
          butterflies<<<N / 2 / 128, 128, 0, s>>>(from, to, twiddles, 1 << stage, sign);
        if (sign < 0) attenuate<<<N / 128, 128, 0, s>>>(from);
      }
    }
  }, reinterpret_cast<double *>(signals), 2 * SIGNALS * N);
}
