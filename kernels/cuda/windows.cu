// im2col and sliding_window. Both are bound by their writes, so neighbouring threads write
// neighbouring vectors of V elements, and the reads are left to the L1 cache.
#include "basics.cuh"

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
};

template <class T, int V>
__global__ void __launch_bounds__(BLOCK_THREADS)
    im2col(const T* __restrict__ in, T* __restrict__ out, const T fill, const Windows w,
           const Columns s) {
  uint32 plane = thread_number();
  if (plane >= s.threads) return;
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
  out += (int64(plane) * w.rows.kernel + first_row) * w.cols.kernel * windows + window;
#pragma unroll 1
  for (int i = first_row; i < first_row + s.band_rows; ++i) {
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
}

struct Slides {
  Divisor vectors, kernel_width, kernel_height, out_width;
  uint32 threads;
};

template <class T, int V>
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
    values[v] = w.read(in, w.rows.start(rest) + i * w.rows.dilation, x, fill);
  }
  store(out + int64(number) * V, values);
}
