// The process that stands in for a GPU. It shares its memory with the tests, reads launches from
// stdin, and answers each with one byte. Blocks run one after another. A block's threads are
// fibers that yield only at barriers. This file is not instrumented, but the kernels are.
#include <dlfcn.h>
#include <sanitizer/asan_interface.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#ifdef TRACING
#define poison(...)
#define unpoison(...)
#else
#define poison __asan_poison_memory_region
#define unpoison __asan_unpoison_memory_region
#endif

struct Index { unsigned x; } threadIdx, blockIdx, blockDim;

namespace {
constexpr unsigned MAX_THREADS = 1024, LANES = 32;

struct Launch {
  char library[512];
  uint64_t entry, blocks, sampled, threads, reversed, arguments, arrays, top;
};
struct Argument { uint64_t kind, size, bytes; alignas(16) char data[4096]; };
struct Span { uint64_t start, size; };
struct Barrier { unsigned arrived, epoch; };
struct Fiber { ucontext_t context; Barrier* barrier; unsigned epoch, thread; bool done; };

Launch launch;
Argument arguments[32];
Fiber fibers[MAX_THREADS], *current;
char stacks[MAX_THREADS][1 << 16];
ucontext_t scheduler;
Barrier block_barrier, warp_barriers[MAX_THREADS / LANES];
unsigned started, exchanged[2][MAX_THREADS];
unsigned long block_serial;
void (*kernel)();

[[noreturn]] void fail(const char* why) {
  fprintf(stderr, "%s\n", why);
  _Exit(1);
}

void receive(void* to, size_t size) {
  if (fread(to, 1, size, stdin) != size) _Exit(0);
}

// Not swapcontext, which AddressSanitizer intercepts and makes slow.
void switch_context(ucontext_t& from, ucontext_t& to) {
  volatile bool resumed = false;
  getcontext(&from);
  if (resumed) return;
  resumed = true;
  setcontext(&to);
}

void wait_for(Barrier& barrier, unsigned count) {
  current->barrier = &barrier;
  current->epoch = barrier.epoch;
  if (++barrier.arrived == count) barrier = {0, barrier.epoch + 1};
  switch_context(current->context, scheduler);
}

// One fiber runs thread after thread until one waits, so kernels without barriers never switch.
void work() {
  while (started < launch.threads) {
    const unsigned number = started++;
    threadIdx.x = current->thread = launch.reversed ? launch.threads - 1 - number : number;
    kernel();
  }
  current->done = true;
}

void resume(Fiber& fiber) {
  current = &fiber;
  threadIdx.x = fiber.thread;
  switch_context(scheduler, fiber.context);
}

void run_block() {
  unsigned used = started = 0;
  for (++block_serial; started < launch.threads; ++used) {
    Fiber& fiber = fibers[used];
    fiber.done = false;
    getcontext(&fiber.context);
    fiber.context.uc_stack = {stacks[used], 0, sizeof stacks[used]};
    fiber.context.uc_link = &scheduler;
    makecontext(&fiber.context, work, 0);
    resume(fiber);
  }
  for (bool waiting = true; waiting;) {
    bool moved = waiting = false;
    for (Fiber* fiber = fibers; fiber < fibers + used; ++fiber) {
      if (!fiber->done && fiber->barrier->epoch != fiber->epoch) resume(*fiber), moved = true;
      waiting |= !fiber->done;
    }
    if (waiting && !moved) fail("deadlock: not every thread reached a barrier or shuffle");
  }
}

void receive_launch(char* memory) {
  receive(&launch, sizeof launch);
  for (Argument* a = arguments; a < arguments + launch.arguments; ++a) {
    receive(a, 3 * sizeof(uint64_t));
    receive(a->data, a->bytes);
  }
  poison(memory, launch.top);
  for (uint64_t i = 0; i < launch.arrays; ++i) {
    Span array;
    receive(&array, sizeof array);
    unpoison(memory + array.start, array.size);
  }
  void* library = dlopen(launch.library, RTLD_NOW);
  if (!library) fail(dlerror());
  kernel = static_cast<void (**)()>(dlsym(library, "entries"))[launch.entry];
}

// One block from each of `sampled` equal runs, at a place that follows no pattern of the grid.
uint64_t sampled_block(uint64_t run) {
  const uint64_t first = run * launch.blocks / launch.sampled;
  const uint64_t length = (run + 1) * launch.blocks / launch.sampled - first;
  return first + ((run + 1) * 0x9E3779B9 % (1UL << 32) * length >> 32);
}
}  // namespace

#ifdef TRACING
#include "tracer.h"
#else
namespace tracer {
uint64_t memory, memory_size;
void end_block(uint16_t) {}
void send() {}
}  // namespace tracer
#endif

namespace host {
void synchronise() { wait_for(block_barrier, launch.threads); }

const unsigned* exchange(unsigned mask, unsigned value) {
  if (mask != ~0u) fail("only whole warps can shuffle or vote here");
  const unsigned thread = threadIdx.x, warp = thread / LANES;
  unsigned* values = exchanged[warp_barriers[warp].epoch % 2];  // the last ones may still be read
  values[thread] = value;
  wait_for(warp_barriers[warp], LANES);
  return values + warp * LANES;
}

// Shared memory starts each block as NaN or -1, never as zeros or the last block's values.
void poison_shared(void* memory, unsigned long size, unsigned long* last_block) {
  if (*last_block != block_serial) memset(memory, 0xFF, size);
  *last_block = block_serial;
}

void expect_arguments(int count) {
  if (uint64_t(count) != launch.arguments) fail("wrong number of arguments");
}

// For a pointer, the size is that of an element, and 0 on either side stands for any.
const void* argument(int number, char kind, unsigned long size) {
  const Argument& given = arguments[number];
  if (given.kind != uint64_t(kind) || (given.size != size && given.size && size)) {
    fprintf(stderr, "argument %d is %c%lu, not %c%lu\n",
            number, int(given.kind), given.size, kind, size);
    _Exit(1);
  }
  return given.data;
}
}  // namespace host

// Arguments: the descriptor of the shared memory, and its size.
int main(int, char** argv) {
  void* memory = mmap(0, atoll(argv[2]), PROT_READ | PROT_WRITE, MAP_SHARED, atoi(argv[1]), 0);
  if (memory == MAP_FAILED) fail("cannot map the shared memory");
  fwrite(&memory, sizeof memory, 1, stdout);
  tracer::memory = uint64_t(memory), tracer::memory_size = atoll(argv[2]);
  for (fflush(stdout);; putchar(0), tracer::send(), fflush(stdout)) {
    receive_launch(static_cast<char*>(memory));
    blockDim.x = launch.threads;
    for (uint64_t run = 0; run < launch.sampled; ++run) {
      const uint64_t block = sampled_block(run);
      blockIdx.x = launch.reversed ? launch.blocks - 1 - block : block;
      run_block();
      tracer::end_block(run);
    }
  }
}
