// Copying through shared memory, for kernels whose threads do not lie along whole sectors.
#include "basics.cuh"

constexpr int CHUNK_BYTES = sizeof(uint128);
constexpr int SECTOR_BYTES = 32;

// So many elements come before this one in its sector.
template <class T> DEVICE int skew_of(const T* at) {
  return reinterpret_cast<uint64>(at) % SECTOR_BYTES / sizeof(T);
}

// Copies the 16 bytes from byte `first` of an array, or those of them that come before `stop`.
DEVICE void stage_chunk(uint128& chunk, const void* array, int64 first, int64 stop) {
  const uint8* bytes = static_cast<const uint8*>(array) + first;
  if (first + CHUNK_BYTES <= stop) {
    chunk = *reinterpret_cast<const uint128*>(bytes);
  } else {
#pragma unroll 1
    for (int i = 0; first + i < stop; ++i) reinterpret_cast<uint8*>(&chunk)[i] = bytes[i];
  }
}

// The whole block copies `count` bytes from byte `first`, a multiple of 16, of an array of `size`.
DEVICE void stage(uint128* tile, const void* array, int64 first, int count, int64 size) {
#pragma unroll 4
  for (int i = threadIdx.x; i * CHUNK_BYTES < count; i += BLOCK_THREADS) {
    stage_chunk(tile[i], array, first + i * CHUNK_BYTES, size);
  }
  __syncthreads();
}

// Calls visit(i) for each i below `count`. Element i is at `first + i` in an array, and each warp
// gets those of whole sectors.
template <class Visit> DEVICE void for_each_aligned(int64 first, int count, Visit visit) {
#pragma unroll 1
  for (int i = int(threadIdx.x) - int(first & (WARP_LANES - 1)); i < count; i += blockDim.x) {
    if (i >= 0) visit(i);
  }
}

// Stores `count` elements from `run` on, so that no two instructions share a sector. Whole sectors
// go as vectors of V. read(i, values) fills a Vec, of V or of one, from element i on. The caller is
// `thread` of `threads`, which are a warp or more.
template <int V, class T, class Read>
DEVICE void store_run(T* run, int count, int thread, int threads, Read read) {
  constexpr int SECTOR = SECTOR_BYTES / sizeof(T);
  const auto put = [&](int i, auto values) { read(i, values), store(run + i, values); };
  const int head = min(-skew_of(run) & (SECTOR - 1), count), tail = (count - head) & (SECTOR - 1);
  if (thread < head) put(thread, Vec<T, 1>{});
#pragma unroll 1
  for (int i = head + thread * V; i < count - tail; i += threads * V) put(i, Vec<T, V>{});
  if (thread < tail) put(count - tail + thread, Vec<T, 1>{});
}

// A block's results, which are runs of `length` elements that lie `step` apart from `out` on. They
// are gathered in shared memory, each skewed as it is in its sector, and then stored by vectors.
template <class T>
struct StagedRuns {
  static constexpr int SECTOR = SECTOR_BYTES / sizeof(T), V = CHUNK_BYTES / sizeof(T);
  T *out, *first;
  int length, step, pitch;

  // A tile needs so many chunks for `runs` that have so many `elements` in all.
  static constexpr int chunks(int runs, int elements) {
    return (elements + (runs + 1) * SECTOR) / V + 1;
  }

  StagedRuns() = default;
  DEVICE StagedRuns(uint128* tile, T* out, int length, int step)
      : out(out),
        first(reinterpret_cast<T*>(tile) + skew_of(out)),
        length(length),
        step(step),
        pitch(length + ((step - length) & (SECTOR - 1))) {}

  DEVICE T* at(int run, int i) const { return first + (run * pitch + i); }

  // The whole block calls this, between barriers. Each warp takes a run, unless the runs adjoin.
  DEVICE void flush(int runs) const {
    const bool adjoin = step == length;
    const int threads = adjoin ? blockDim.x : WARP_LANES, count = adjoin ? runs * length : length;
    const int thread = adjoin ? threadIdx.x : threadIdx.x % WARP_LANES;
#pragma unroll 1
    for (int run = adjoin ? 0 : threadIdx.x / WARP_LANES; run < (adjoin ? 1 : runs);
         run += blockDim.x / WARP_LANES) {
      store_run<V>(out + int64(run) * step, count, thread, threads, [&](int i, auto& values) {
        values = load<sizeof values / sizeof(T)>(at(run, i));
      });
    }
  }
};
