// Copies a box of images, which may reach into their border. Both arrays are seen as
// (outer, rows, columns, inner), where inner counts units of N elements. A thread makes V units.
#include "rules.cuh"

FORMULA(borders) template <Border BORDER> int border_index(int position, int size);

struct Pad {
  Divisor inner, out_width, out_height;
  int top, left, height, width;
  uint32 size;
};

template <Border BORDER> DEVICE int pixel_at(int position, int size) {
  return uint32(position) < uint32(size) ? position : border_index<BORDER>(position, size);
}

template <class T, int N, int V, Border BORDER>
__global__ void __launch_bounds__(BLOCK_THREADS)
    pad(const T* __restrict__ in, T* __restrict__ out, const Pad s) {
  const auto unit = [&](uint32 outer) {
    const int inner = s.inner.pop(outer);
    const int x = pixel_at<BORDER>(s.left + s.out_width.pop(outer), s.width);
    const int y = pixel_at<BORDER>(s.top + s.out_height.pop(outer), s.height);
    return load<N>(in + (((int64(outer) * s.height + y) * s.width + x) * s.inner.size + inner) * N);
  };
  Vec<T, N>* units = reinterpret_cast<Vec<T, N>*>(out);
  const uint32 first = thread_number() * V;
  if (first + V <= s.size) {
    Vec<Vec<T, N>, V> values;
#pragma unroll
    for (int v = 0; v < V; ++v) values[v] = unit(first + v);
    store(units + first, values);
  } else {
#pragma unroll 1
    for (uint32 i = first; i < s.size; ++i) units[i] = unit(i);
  }
}
