// im2col and sliding_window. Both are bound by their writes, so neighbouring threads write
// neighbouring vectors of V elements, and the reads are left to the L1 cache.
#include "staging.cuh"

// Where each tap's windows would waste sectors, a block has up to so many bytes STAGED.
constexpr int STAGED_BYTES = 1 << 14, STAGED_TAPS = 32;

template <class T> DEVICE StagedRuns<T> staged_taps(T* out, int length, int windows) {
  __shared__ uint128 tile[StagedRuns<T>::chunks(STAGED_TAPS, STAGED_BYTES / sizeof(T))];
  return StagedRuns<T>(tile, out, length, windows);
}

struct Windows {
  WindowAxis rows, cols;

  template <class T> DEVICE T read(const T* plane, int y, int x, T fill) const {
    return rows.holds(y) && cols.holds(x) ? plane[uint32(y) * cols.size + uint32(x)] : fill;
  }
  DEVICE int64 plane_size() const { return rows.size * cols.size; }
};

struct Columns {
  Divisor vectors, bands, out_width;
  int first;      // Each plane's windows are wanted from this one on.
  int band_rows;  // One thread copies so many rows of taps.
  uint32 threads;
  int block_threads;  // If they are staged, these copy whole bands.
};

template <class T, int V, bool STAGED>
__global__ void __launch_bounds__(BLOCK_THREADS)
    im2col(const T* __restrict__ in, T* __restrict__ out, const T fill, const Windows w,
           const Columns s) {
  const uint32 leader = blockIdx.x * (STAGED ? s.block_threads : BLOCK_THREADS);
  uint32 plane = leader + threadIdx.x;
  const bool is_spare = plane >= s.threads || (STAGED && int(threadIdx.x) >= s.block_threads);
  if (is_spare && !STAGED) return;
  const int window = s.vectors.pop(plane) * V;
  const int first_row = s.bands.pop(plane) * s.band_rows;
  const int64 windows = s.vectors.size * V;

  int y[V], x[V];
#pragma unroll
  for (int v = 0; v < V; ++v) {
    uint32 out_y = s.first + window + v;
    x[v] = w.cols.start(s.out_width.pop(out_y));
    y[v] = w.rows.start(out_y);
  }
  in = pinned(in + plane * w.plane_size());
  const int taps = s.band_rows * w.cols.kernel;
  StagedRuns<T> staged;
  if constexpr (STAGED) {
    staged = staged_taps(out + int64(leader) * (V * taps), windows, windows);
    out = staged.at(is_spare ? 0 : s.vectors.quotient(threadIdx.x) * taps, window);
  } else {
    out += (int64(plane) * w.rows.kernel + first_row) * w.cols.kernel * windows + window;
  }
#pragma unroll 1
  for (int i = first_row; i < first_row + s.band_rows && !is_spare; ++i) {
#pragma unroll 3
    for (int j = 0; j < w.cols.kernel; ++j, out += windows) {
      Vec<T, V> values;
#pragma unroll
      for (int v = 0; v < V; ++v) {
        values[v] = w.read(in, y[v] + i * w.rows.dilation, x[v] + j * w.cols.dilation, fill);
      }
      store(out, values);
    }
  }
  if constexpr (STAGED) {
    __syncthreads();
    staged.flush(s.vectors.quotient(min(s.block_threads, int(s.threads - leader))) * taps);
  }
}

struct Slides {
  Divisor vectors, kernel_width, kernel_height, out_width;
  uint32 threads;
};

// If WHOLE, each vector of the result is an aligned vector of the input too, or all padding.
template <class T, int V, bool WHOLE>
__global__ void __launch_bounds__(BLOCK_THREADS)
    sliding_window(const T* __restrict__ in, T* __restrict__ out, const T fill, const Windows w,
                   const Slides s) {
  const uint32 number = thread_number();
  if (number >= s.threads) return;
  uint32 plane = number;
  const int first = s.vectors.pop(plane) * V;
  in = pinned(in + plane * w.plane_size());

  Vec<T, V> values;
#pragma unroll
  for (int v = 0; v < V; ++v) {
    uint32 rest = first + v;
    const int j = s.kernel_width.pop(rest), i = s.kernel_height.pop(rest);
    const int x = w.cols.start(s.out_width.pop(rest)) + j * w.cols.dilation;
    const int y = w.rows.start(rest) + i * w.rows.dilation;
    if constexpr (WHOLE) {
      values[v] = fill;
      if (v == V - 1 && w.rows.holds(y) && w.cols.holds(x)) {
        values = load<V>(in + (y * w.cols.size + x - v));
      }
    } else {
      values[v] = w.read(in, y, x, fill);
    }
  }
  store(out + int64(number) * V, values);
}

// The two kernels below number the windows of all planes and rows of taps together.
struct TapRows {
  Divisor windows, kernel_height, kernel_width, out_width;
  int first;  // Each plane's windows are wanted from this one on.
  uint32 count;
};

// Where a window meets one row of taps.
struct TapRow {
  uint32 plane;
  int y, x, ahead;  // So many windows, with this one, follow each other in the same row.

  DEVICE TapRow(const Windows& w, const TapRows& s, uint32 line, int window) : plane(line) {
    uint32 out_y = s.first + window;
    const int out_x = s.out_width.pop(out_y);
    y = w.rows.start(out_y) + s.kernel_height.pop(plane) * w.rows.dilation;
    x = w.cols.start(out_x);
    ahead = min(int(s.out_width.size) - out_x, int(s.windows.size) - window);
  }
};

// Each `span` windows are cut into `pieces` of up to `length`, one for each block.
struct Pieces {
  Divisor pieces;
  int span, length;
};

// im2col with a long stride, which is a transposition: lanes read along taps, and write along
// windows. A block takes a piece of the `count` windows, and `s.kernel_width` taps at a time.
// If it is STAGED, those are all the taps, and the piece is whole lines or a part of one.
template <class T, bool STAGED>
__global__ void __launch_bounds__(BLOCK_THREADS)
    im2col_strided(const T* __restrict__ in, T* __restrict__ out, const T fill, const Windows w,
                   const TapRows s, const Pieces cut) {
  __shared__ int64 rows[BLOCK_THREADS];  // A row of padding has -1.
  __shared__ int lefts[BLOCK_THREADS];
  uint32 span = blockIdx.x;
  const int skipped = cut.pieces.pop(span) * cut.length, taps = s.kernel_width.size;
  const uint32 leader = span * cut.span + skipped;
  const int count = min(min(cut.length, cut.span - skipped), int(s.count - leader));
  const bool works = int(threadIdx.x) < count;
  uint32 line = leader + threadIdx.x;
  const int window = s.windows.pop(line), windows = s.windows.size;
  const TapRow own(w, s, line, window);
  const bool reads = works && w.rows.holds(own.y);
  rows[threadIdx.x] = reads ? own.plane * w.plane_size() + own.y * w.cols.size : -1;
  lefts[threadIdx.x] = own.x;

  // Calls keep(j, other, value) for tap `first + j` of each thread's window.
  const auto read_taps = [&](int first, auto keep) {
    __syncthreads();
#pragma unroll 4
    for (int i = threadIdx.x; i < count * taps; i += BLOCK_THREADS) {
      uint32 other = i;
      const int j = s.kernel_width.pop(other), x = lefts[other] + (first + j) * w.cols.dilation;
      keep(j, other, rows[other] >= 0 && w.cols.holds(x) ? in[rows[other] + x] : fill);
    }
    __syncthreads();
  };
  if constexpr (STAGED) {
    __shared__ int slots[BLOCK_THREADS];
    const int length = min(count, windows), own_line = s.windows.quotient(threadIdx.x);
    const auto staged = staged_taps(out + (int64(span) * cut.span * taps + skipped), length, windows);
    slots[threadIdx.x] = own_line * taps * staged.pitch + window - skipped;
    read_taps(0, [&](int j, int other, T value) { *staged.at(j, slots[other]) = value; });
    staged.flush(max(int(s.windows.quotient(count)), 1) * taps);
  } else {
    constexpr int MOST_TAPS = sizeof(T) > 2 ? 64 / sizeof(T) : 32;
    __shared__ T tile[MOST_TAPS][BLOCK_THREADS + 1];
#pragma unroll 1
    for (int first = 0; first < w.cols.kernel; first += taps) {
      read_taps(first, [&](int j, int other, T value) { tile[j][other] = value; });
      if (!works) continue;
      T* column = out + (int64(line) * w.cols.kernel + first) * windows + window;
#pragma unroll 4
      for (int j = 0; j < min(taps, w.cols.kernel - first); ++j, column += windows) {
        *column = tile[j][threadIdx.x];
      }
    }
  }
}

// im2col of narrow elements where each tap's windows start anywhere in a word. A thread writes
// one aligned vector of the `count` elements, whichever taps it falls on.
template <class T, int V>
__global__ void __launch_bounds__(BLOCK_THREADS)
    im2col_flat(const T* __restrict__ in, T* __restrict__ out, const T fill, const Windows w,
                const TapRows s) {
  const uint32 first = thread_number() * V;
  if (first >= s.count) return;
  Vec<T, V> values;
  const T* plane = in;
  int y = 0, x = 0, ahead = 0;
#pragma unroll
  for (int v = 0; v < V; ++v, --ahead, x += w.cols.stride) {
    if (ahead == 0) {
      uint32 line = min(int(first + v), int(s.count - 1));
      const int window = s.windows.pop(line), j = s.kernel_width.pop(line);
      const TapRow own(w, s, line, window);
      plane = in + own.plane * w.plane_size();
      y = own.y, x = own.x + j * w.cols.dilation, ahead = own.ahead;
    }
    values[v] = w.read(plane, y, x, fill);
  }
  if (first + V <= s.count) return store(out + first, values);
#pragma unroll
  for (int v = 0; v < V; ++v) {
    if (first + v < s.count) out[first + v] = values[v];
  }
}
