// ONNX Runtime's average over arrays seen as (outer, rows, columns, inner), V inner elements to a
// thread. Round-off decides its ties, so real values are added in float32 and row by row.
#include "rules.cuh"

FORMULA(epilogues) template <class Stored in {int8, uint8}>
Stored window_mean(float total, float count, float scale, float zero_point);

struct FloatPool {
  WindowAxis rows, cols;
  int counts_padding, bottom, right;  // An average that counts padding stops at these two.
  Divisor vectors, out_width, out_height;
  uint32 threads;
};

template <class T, int V>
__global__ void __launch_bounds__(BLOCK_THREADS)
    float_pool(const T* __restrict__ in, T* __restrict__ out, const Level<float> level,
               const FloatPool s) {
  const uint32 number = thread_number();
  if (number >= s.threads) return;
  uint32 outer = number;
  const int inner = s.vectors.size * V, channel = s.vectors.pop(outer) * V;
  const int x0 = s.cols.start(s.out_width.pop(outer)), y0 = s.rows.start(s.out_height.pop(outer));
  const int left = max(x0, 0), right = min(x0 + s.cols.kernel, s.cols.size);
  const int top = max(y0, 0), bottom = min(y0 + s.rows.kernel, s.rows.size);
  in = pinned(in + int64(outer) * (s.rows.size * s.cols.size * inner) + channel);

  float totals[V] = {};
  for (int y = top; y < bottom; ++y) {
#pragma unroll 3
    for (int x = left; x < right; ++x) {
      const auto values = load_as<float, V>(in + uint32((y * s.cols.size + x) * inner));
#pragma unroll
      for (int v = 0; v < V; ++v) totals[v] += decode(values[v], level.scale, level.zero);
    }
  }

  const float height = s.counts_padding ? min(s.bottom - y0, s.rows.kernel) : bottom - top;
  const float width = s.counts_padding ? min(s.right - x0, s.cols.kernel) : right - left;
  Vec<T, V> results;
#pragma unroll
  for (int v = 0; v < V; ++v) {
    results[v] = window_mean<T>(totals[v], height * width, level.scale, level.zero);
  }
  store(out + int64(number) * V, results);
}
