// The part of the runner that records global loads and stores, and gathers them into the requests
// that warps would make. g++ calls these hooks at each basic block and each access through a
// pointer. Threads run one at a time, so their paths are replayed in lockstep afterwards.
#include <vector>

namespace tracer {
enum Kind : uint8_t { BLOCK, LOAD, STORE };

// One place on a thread's path. Of two places, the lesser is in a deeper call, or else earlier in
// the code, which is unoptimised and so in the order of the source.
struct Step {
  uint64_t place, offset : 40, size : 16;
  Kind kind : 8;
};
struct Access { uint64_t offset; uint32_t request; uint16_t block, thread, size, stores, pad[2]; };

constexpr size_t MAX_STEPS = 1 << 26;  // This bounds a block's paths to 1 GiB.
std::vector<Step> paths[MAX_THREADS];
std::vector<Access> accesses;
uint64_t memory, memory_size, steps;
uint32_t requests;

inline void note(void* frame, void* code, Kind kind, uint64_t offset = 0, uint64_t size = 0) {
  if (++steps > MAX_STEPS) fail("a block does too much work to be traced");
  const uint64_t depth = (static_cast<char*>(frame) - stacks[0]) % sizeof stacks[0];
  paths[threadIdx.x].push_back({depth << 48 | uint64_t(code), offset, size, kind});
}

// The lanes that are furthest behind take the next step, so branches and loops reconverge.
void replay_warp(uint16_t block, unsigned first) {
  const Step* next[LANES];
  for (unsigned lane = 0; lane < LANES; ++lane) {
    paths[first + lane].push_back({~0UL});
    next[lane] = paths[first + lane].data();
  }
  while (true) {
    uint64_t least = ~0UL;
    for (const Step* step : next) least = step->place < least ? step->place : least;
    if (least == ~0UL) break;
    for (unsigned lane = 0; lane < LANES; ++lane) {
      if (next[lane]->place != least) continue;
      const Step& step = *next[lane]++;
      if (step.kind == BLOCK) continue;
      accesses.push_back({step.offset, requests, block, uint16_t(first + lane), uint16_t(step.size),
                          step.kind == STORE});
    }
    ++requests;
  }
  for (unsigned lane = 0; lane < LANES; ++lane) paths[first + lane].clear();
}

void end_block(uint16_t block) {
  for (unsigned first = 0; first < launch.threads; first += LANES) replay_warp(block, first);
  steps = 0;
}

void send() {
  const uint64_t count = accesses.size();
  fwrite(&count, sizeof count, 1, stdout);
  fwrite(accesses.data(), sizeof(Access), count, stdout);
  accesses.clear();
  requests = 0;
}
}  // namespace tracer

#define CALLER *static_cast<void**>(__builtin_frame_address(0)), __builtin_return_address(0)
#define HOOK(name, kind, bytes)                                                \
  extern "C" void __asan_##name##_noabort(uint64_t address, uint64_t size) {   \
    const uint64_t offset = address - tracer::memory;                          \
    if (offset < tracer::memory_size) tracer::note(CALLER, kind, offset, bytes); \
  }
#define HOOKS(suffix, bytes) \
  HOOK(load##suffix, tracer::LOAD, bytes) HOOK(store##suffix, tracer::STORE, bytes)
HOOKS(1, 1) HOOKS(2, 2) HOOKS(4, 4) HOOKS(8, 8) HOOKS(16, 16) HOOKS(N, size)

extern "C" void __sanitizer_cov_trace_pc() { tracer::note(CALLER, tracer::BLOCK); }
extern "C" void __asan_handle_no_return() {}
