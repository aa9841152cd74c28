// A graph slowly computes a value and then sets a flag, which a plan would set first. Whoever sees the flag gets the value.
#include "program.h"
#include <atomic>
#include <cstring>
#include <cuda.h>
#include <string>
#include <thread>
#include <unistd.h>

constexpr unsigned VALUE = 42, SLOW = 1 << 20;
// About four seconds, after which a poller gives up, so that a deadlock shows as a wrong line.
constexpr long long PATIENCE = 8'000'000'000;

struct Words {
  unsigned rounds, data, flag, go, seen, gave_up, scratch[32];
};

__global__ void stir(unsigned *values) { values[threadIdx.x] = values[threadIdx.x] * 3 + 1; }

// The generator never reaches 0, which no compiler can tell.
__global__ void produce(unsigned *data, const unsigned *rounds) {
  unsigned state = 1;
  for (unsigned left = *rounds; left; left--) state ^= state << 13, state ^= state >> 17, state ^= state << 5;
  *data = state ? VALUE : 0;
}

__global__ void poll_with_loads(volatile unsigned *flag, unsigned *gave_up) {
  for (long long start = clock64(); !*flag;)
    if (clock64() - start > PATIENCE) return void(*gave_up = 1);
}

__global__ void poll_with_atomics(unsigned *flag, unsigned *gave_up) {
  for (unsigned tries = 0; !atomicAdd(flag, 0); tries++)
    if (tries > 1 << 23) return void(*gave_up = 1);
}

cudaStream_t lone_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

void copy_word(unsigned *to, const unsigned *from, cudaStream_t stream) { CHECK(cudaMemcpyAsync(to, from, 4, cudaMemcpyDefault, stream)); }
void wait_for(unsigned *flag, cudaStream_t stream) { CHECK(cuStreamWaitValue32(stream, CUdeviceptr(flag), 1, CU_STREAM_WAIT_VALUE_GEQ)); }
void raise_flag(unsigned *flag, cudaStream_t stream) { CHECK(cuMemsetD32Async(CUdeviceptr(flag), 1, 1, stream)); }

unsigned fetch(const unsigned *word, cudaStream_t stream) {
  unsigned value;
  copy_word(&value, word, stream);
  CHECK(cudaStreamSynchronize(stream));
  return value;
}

struct Scene {
  Words *words = reinterpret_cast<Words *>(random_buffer<char>(2 << 20));
  cudaStream_t stream, other = lone_stream(), third = lone_stream();
  cudaGraphExec_t executable;
  mutable bool has_settled = false;

  explicit Scene(cudaStream_t on = lone_stream()) : stream(on) {
    executable = finish(capture(other, [&] {
      for (int step = 0; step < 40; step++) stir<<<1, 32, 0, other>>>(words->scratch);
      produce<<<1, 1, 0, other>>>(&words->data, &words->rounds);
      raise_flag(&words->flag, other);
    }), true);
  }

  void reset(unsigned rounds) const {
    Words fresh{rounds};
    CHECK(cudaMemcpy(words, &fresh, sizeof fresh, cudaMemcpyHostToDevice));
    CHECK(cudaDeviceSynchronize());
  }

  void launch() const { CHECK(cudaGraphLaunch(executable, stream)); }
  void poll(unsigned *flag, cudaStream_t on) const { poll_with_loads<<<1, 1, 0, on>>>(flag, &words->gave_up); }
  void look(cudaStream_t on) const { copy_word(&words->seen, &words->data, on); }
  void watch(cudaStream_t on) const { poll(&words->flag, on), look(on); }

  // With nothing watching, for long enough that a plan is kept.
  void settle() const {
    static bool is_first = true;
    reset(0);
    for (int count = 0; count < (has_settled ? 80 : 300); count++) {
      launch();
      CHECK(cudaStreamSynchronize(stream));
      if (count < 20 && !has_settled) usleep(is_first ? 150000 : 20000);
    }
    is_first = false, has_settled = true;
  }

  // The first round surprises a settled plan, and the others follow a newcomer.
  void play(const char *name, const std::function<void()> &round) const {
    settle();
    for (int count = 0; count < 3; count++) {
      reset(SLOW);
      round();
      CHECK(cudaDeviceSynchronize());
      unsigned seen = fetch(&words->seen, other), gave_up = fetch(&words->gave_up, other);
      printf("%s: saw %u%s\n", name, seen, gave_up ? " after giving up" : "");
      fflush(stdout);
      if (seen != VALUE || gave_up) is_wrong = true;
    }
  }

  inline static bool is_wrong = false;
};

cudaGraphExec_t graph_of(cudaStream_t stream, const std::function<void()> &work) { return finish(capture(stream, work), false); }

void watchers() {
  Scene it;
  Words *words = it.words;
  cudaGraphExec_t poller = graph_of(it.other, [&] { it.poll(&words->flag, it.other); });
  std::pair<std::string, std::function<void()>> kinds[] = {
      {"a kernel", [&] { it.watch(it.other); }},
      {"atomics", [&] { poll_with_atomics<<<1, 1, 0, it.other>>>(&words->flag, &words->gave_up), it.look(it.other); }},
      {"a stream's wait", [&] { wait_for(&words->flag, it.other), it.look(it.other); }},
      {"the default stream", [&] { it.watch(nullptr); }},
      {"a thread's stream", [&] { std::thread([&] { it.watch(cudaStreamPerThread); }).join(); }},
      {"a graph", [&] { CHECK(cudaGraphLaunch(poller, it.other)); it.look(it.other); }},
      {"a destroyed stream", [&] { cudaStream_t brief = lone_stream(); it.watch(brief); CHECK(cudaStreamDestroy(brief)); }},
  };
  for (auto &kind : kinds) {
    it.play((kind.first + ", after").c_str(), [&] { it.launch(), kind.second(); });
    it.play((kind.first + ", before").c_str(), [&] { kind.second(), it.launch(); });
  }
  it.play("the host's copies", [&] {
    for (it.launch(); !fetch(&words->flag, it.other);) {}
    it.look(it.other);
  });
  it.play("the host's copies of rows", [&] {
    unsigned rows[3] = {};
    for (it.launch(); !rows[2];) CHECK(cudaMemcpy2D(rows, 4, words, 4, 4, 3, cudaMemcpyDeviceToHost));
    it.look(nullptr);
  });
}

// The watcher is also what lets the graph start.
void blockers() {
  Scene it(new_stream());
  Words *words = it.words;
  cudaGraphExec_t poller = graph_of(it.other, [&] { it.poll(&words->go, it.other); });
  cudaEvent_t event;
  CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  std::pair<const char *, std::function<void()>> kinds[] = {
      {"behind a kernel", [&] { it.poll(&words->go, it.stream); }},
      {"behind atomics", [&] { poll_with_atomics<<<1, 1, 0, it.stream>>>(&words->go, &words->gave_up); }},
      {"behind a wait", [&] { wait_for(&words->go, it.stream); }},
      {"behind a graph", [&] { CHECK(cudaGraphLaunch(poller, it.stream)); }},
      {"behind the default stream", [&] { it.poll(&words->go, nullptr); }},
      {"behind an event", [&] { it.poll(&words->go, it.third); CHECK(cudaEventRecord(event, it.third)); CHECK(cudaStreamWaitEvent(it.stream, event)); }},
  };
  auto release = [&] { fetch(&words->data, it.other), raise_flag(&words->go, it.other); };
  for (auto &kind : kinds) it.play(kind.first, [&] { kind.second(), it.launch(), release(), it.watch(it.other); });

  static std::atomic<bool> is_open;
  it.play("behind a host function", [&] {
    is_open = false;
    CHECK(cudaLaunchHostFunc(it.stream, [](void *) { while (!is_open) usleep(100); }, nullptr));
    it.launch(), release(), is_open = true, it.watch(it.other);
  });
  it.play("ahead of a kernel", [&] { it.launch(), it.poll(&words->go, it.stream), it.watch(it.other), release(); });
  it.play("ahead of the default stream", [&] { it.launch(), it.poll(&words->go, nullptr), it.watch(it.other), release(); });
}

// It is never launched without other kernels in flight, which touch other memory.
void neighbours() {
  Scene it;
  Words *theirs = reinterpret_cast<Words *>(random_buffer<char>(sizeof(Words)));
  Words fresh{SLOW / 64};
  CHECK(cudaMemcpy(theirs, &fresh, sizeof fresh, cudaMemcpyHostToDevice));
  it.reset(0);
  for (int count = 0; count < 200; count++) {
    produce<<<1, 1, 0, it.other>>>(&theirs->data, &theirs->rounds);
    it.launch();
    stir<<<1, 32, 0, it.other>>>(theirs->scratch);
    CHECK(cudaDeviceSynchronize());
    if (count < 40) usleep(20000);
  }
  print_hash("beside other kernels", it.words->scratch, 32);
}

void special_streams() {
  for (cudaStream_t stream : {cudaStreamLegacy, cudaStreamPerThread}) {
    Scene it(stream);
    it.play("a special stream", [&] { it.launch(), std::thread([&] { it.watch(it.other); }).join(); });
  }
}

// It reads a handle, and then watches once for each byte that it is given.
int be_the_other_process() {
  cudaIpcMemHandle_t handle;
  Words *words;
  if (read(0, &handle, sizeof handle) != sizeof handle) return 2;
  CHECK(cudaIpcOpenMemHandle(reinterpret_cast<void **>(&words), handle, cudaIpcMemLazyEnablePeerAccess));
  cudaStream_t stream = lone_stream();
  for (char byte = 0; write(1, &byte, 1) == 1 && read(0, &byte, 1) == 1;) {
    while (!fetch(&words->flag, stream)) {}
    copy_word(&words->seen, &words->data, stream);
    CHECK(cudaStreamSynchronize(stream));
  }
  return 0;
}

void another_process(const char *program) {
  Scene it;
  it.settle();
  int down[2], up[2];
  CHECK(pipe(down) || pipe(up));
  if (!fork()) dup2(down[0], 0), dup2(up[1], 1), close(down[1]), _exit(execl(program, program, "other", nullptr));
  close(up[1]);
  cudaIpcMemHandle_t handle;
  char byte = 0;
  CHECK(cudaIpcGetMemHandle(&handle, it.words));
  CHECK(write(down[1], &handle, sizeof handle) < 0 || read(up[0], &byte, 1) != 1);
  it.play("another process", [&] { it.launch(); CHECK(write(down[1], &byte, 1) != 1 || read(up[0], &byte, 1) != 1); });
  close(down[1]);
}

int main(int count, char **arguments) {
  // Loading a kernel would wait for a poller, and so would a stream that shared a queue of the hardware's with one.
  setenv("CUDA_MODULE_LOADING", "EAGER", 1), setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
  if (count > 1) return be_the_other_process();
  watchers(), blockers(), neighbours(), special_streams(), another_process(arguments[0]);
  return Scene::is_wrong;
}
