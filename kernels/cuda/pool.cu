// Pooling over arrays seen as (outer, rows, columns, inner), V inner elements to a thread.
#include "rules.cuh"

enum class Pooling { max, average, average_count_exclude_padding };

struct Pool {
  WindowAxis rows, cols;
  int bottom, right;  // An average that counts padding stops here.
  Divisor vectors, out_width, out_height;
  uint32 threads;
};

template <class T, class Total, int V, Pooling MODE, Rounding ROUNDING>
__global__ void __launch_bounds__(BLOCK_THREADS, 1)
    pool(const T* __restrict__ in, T* __restrict__ out, const int zero_point, const Pool s,
         const Total identity) {
  const uint32 number = thread_number();
  if (number >= s.threads) return;
  uint32 outer = number;
  const int inner = s.vectors.size * V, channel = s.vectors.pop(outer) * V;
  const int x0 = s.cols.start(s.out_width.pop(outer)), y0 = s.rows.start(s.out_height.pop(outer));
  const int left = max(x0, 0), right = min(x0 + s.cols.kernel, s.cols.size);
  const int top = max(y0, 0), bottom = min(y0 + s.rows.kernel, s.rows.size);
  in = pinned(in + int64(outer) * (s.rows.size * s.cols.size * inner) + channel);

  Total totals[V];
#pragma unroll
  for (int v = 0; v < V; ++v) totals[v] = identity;
  for (int y = top; y < bottom; ++y) {
#pragma unroll 3
    for (int x = left; x < right; ++x) {
      const auto values = load_as<Total, V>(in + uint32((y * s.cols.size + x) * inner));
#pragma unroll
      for (int v = 0; v < V; ++v) {
        totals[v] = MODE == Pooling::max ? larger(totals[v], values[v]) : totals[v] + values[v];
      }
    }
  }

  const int seen = (bottom - top) * (right - left);
  const int padded = min(s.bottom - y0, s.rows.kernel) * min(s.right - x0, s.cols.kernel);
  const int count = MODE == Pooling::average ? padded : seen;
  Vec<T, V> results;
#pragma unroll
  for (int v = 0; v < V; ++v) {
    if constexpr (MODE == Pooling::max) {
      results[v] = cast<T>(totals[v]);
    } else if constexpr (is_float<T>) {
      results[v] = cast<T>(totals[v] / count);
    } else {
      const Total padding = Total(count - seen) * zero_point;
      results[v] = T(rounded_quotient<ROUNDING, Total>(totals[v] + padding, count));
    }
  }
  store(out + int64(number) * V, results);
}
