// Pooling over arrays seen as (outer, rows, columns, inner).
#include "rules.cuh"
#include "staging.cuh"

enum class Pooling { max, average, average_count_exclude_padding };

constexpr int POOL_RUN = 32;  // Round-off grows with the length of a sum, so sums go in such runs.
constexpr int STRIP_BYTES = 1 << 15;

// The positions of a window that are inside the image.
struct Reach {
  int first, stop;

  DEVICE Reach(int count) : first(0), stop(count) {}
  DEVICE Reach(const WindowAxis& axis, int output)
      : first(max(axis.start(output), 0)), stop(min(axis.start(output) + axis.kernel, axis.size)) {}
};

template <class Stored_, class Total_, Pooling MODE, Rounding ROUNDING>
struct Pooler {
  using Stored = Stored_;
  using Total = Total_;
  WindowAxis rows, cols;
  int bottom, right;  // An average that counts padding stops here.
  Total identity;

  // Combines the vectors that `term` gives for each position.
  template <int V, int UNROLLED, class Term>
  DEVICE Vec<Total, V> total(Reach reach, Term term) const {
    const auto over = [&](int first, int stop) {
      Vec<Total, V> totals;
#pragma unroll
      for (int v = 0; v < V; ++v) totals[v] = identity;
#pragma unroll UNROLLED
      for (int i = first; i < stop; ++i) {
        const Vec<Total, V> values = term(i);
#pragma unroll
        for (int v = 0; v < V; ++v) {
          totals[v] = MODE == Pooling::max ? larger(totals[v], values[v]) : totals[v] + values[v];
        }
      }
      return totals;
    };
    if constexpr (MODE == Pooling::max || !is_same<Total, float32>) {
      return over(reach.first, reach.stop);
    } else {
      Vec<Total, V> totals = {};
#pragma unroll 1
      for (int first = reach.first; first < reach.stop; first += POOL_RUN) {
        const auto run = over(first, min(first + POOL_RUN, reach.stop));
#pragma unroll
        for (int v = 0; v < V; ++v) totals[v] += run[v];
      }
      return totals;
    }
  }

  // What to store for the window of output (y, x).
  DEVICE Stored operator()(Total total, int y, int x, int zero_point) const {
    const Reach down(rows, y), across(cols, x);
    const int seen = (down.stop - down.first) * (across.stop - across.first);
    const int padded =
        min(bottom - rows.start(y), rows.kernel) * min(right - cols.start(x), cols.kernel);
    const int count = MODE == Pooling::average ? padded : seen;
    if constexpr (MODE == Pooling::max) {
      return cast<Stored>(total);
    } else if constexpr (is_float<Stored>) {
      return cast<Stored>(total / count);
    } else {
      const Total padding = Total(count - seen) * zero_point;
      return Stored(rounded_quotient<ROUNDING, Total>(total + padding, count));
    }
  }
};

struct Pixels {
  Divisor vectors, out_width, out_height;
  uint32 threads;
};

// A thread makes V inner elements of one window. If SUMMED, `in` holds the windows' totals.
template <class In, int V, bool SUMMED, class Pool>
__global__ void __launch_bounds__(BLOCK_THREADS, 1)
    pool(const In* __restrict__ in, typename Pool::Stored* __restrict__ out, const int zero_point,
         const Pool p, const Pixels s) {
  using Total = typename Pool::Total;
  const uint32 number = thread_number();
  if (number >= s.threads) return;
  uint32 outer = number;
  const int inner = s.vectors.size * V, channel = s.vectors.pop(outer) * V;
  const int out_x = s.out_width.pop(outer), out_y = s.out_height.pop(outer);

  Vec<Total, V> totals;
  if constexpr (SUMMED) {
    totals = load_as<Total, V>(in + int64(number) * V);
  } else {
    in = pinned(in + int64(outer) * (p.rows.size * p.cols.size * inner) + channel);
    totals = p.template total<V, 1>(Reach(p.rows, out_y), [&](int y) {
      return p.template total<V, 3>(Reach(p.cols, out_x), [&](int x) {
        return load_as<Total, V>(in + uint32((y * p.cols.size + x) * inner));
      });
    });
  }
  Vec<typename Pool::Stored, V> results;
#pragma unroll
  for (int v = 0; v < V; ++v) results[v] = p(totals[v], out_y, out_x, zero_point);
  store(out + int64(number) * V, results);
}

// Each of `shares` threads totals every so many pixels of a window. The result is (windows, shares,
// inner).
template <class In, class Pool>
__global__ void __launch_bounds__(BLOCK_THREADS, 1)
    pool_shares(const In* __restrict__ in, typename Pool::Total* __restrict__ out, const Pool p,
                const Pixels s, const Divisor shares) {
  uint32 outer = thread_number();
  if (outer >= s.threads) return;
  const uint32 inner = s.vectors.size, channel = s.vectors.pop(outer), share = shares.pop(outer);
  const Reach across(p.cols, s.out_width.pop(outer)), down(p.rows, s.out_height.pop(outer));
  const uint32 width = across.stop - across.first, area = width * (down.stop - down.first);
  in += int64(outer) * (p.rows.size * p.cols.size * inner) + channel;
  in = pinned(in + (down.first * p.cols.size + across.first) * inner);

  const uint32 down_step = shares.size / width, across_step = shares.size % width;
  uint32 y = share / width, x = share % width;
  const auto next = [&](int) {
    const auto value = load_as<typename Pool::Total, 1>(in + (y * p.cols.size + x) * inner);
    y += down_step, x += across_step;
    if (x >= width) x -= width, ++y;
    return value;
  };
  const int count = shares.quotient(area + shares.size - 1 - share);
  out[thread_number()] = p.template total<1, 4>(Reach(count), next)[0];
}

// A line is one output row of one image. A block makes several whole lines, or a part of one.
struct Strips {
  Divisor parts, out_height, inner;
  Divisor vectors, outputs;  // A line of a strip has at most so many, in and out.
  int width, lines;          // A strip has so many windows across, and so many lines.
  int out_width, all_lines;
};

// Totals down flat rows of the input, which coalesces whatever the stride, and then across them.
template <class In, int V, class Pool>
__global__ void __launch_bounds__(BLOCK_THREADS, 1)
    pool_strips(const In* __restrict__ in, typename Pool::Stored* __restrict__ out,
                const int zero_point, const Pool p, const Strips s) {
  using Total = typename Pool::Total;
  __shared__ uint128 tile[STRIP_BYTES / CHUNK_BYTES];
  Total* const columns = reinterpret_cast<Total*>(tile);

  uint32 strip = blockIdx.x;
  const int left = s.parts.pop(strip) * s.width, width = min(s.width, s.out_width - left);
  const int first_line = strip * s.lines, lines = min(s.lines, s.all_lines - first_line);
  const int inner = s.inner.size, row_step = p.cols.size * inner;
  const int first = Reach(p.cols, left).first * inner / V * V;
  const int stop = Reach(p.cols, left + width - 1).stop * inner;
#pragma unroll 1
  for (uint32 i = threadIdx.x; i < lines * s.vectors.size; i += BLOCK_THREADS) {
    uint32 outer = i;
    const uint32 place = first + s.vectors.pop(outer) * V;
    if (place >= uint32(stop)) continue;
    outer += first_line;
    const Reach down(p.rows, s.out_height.pop(outer));
    const In* column = pinned(in + int64(outer) * (p.rows.size * row_step) + place);
    const auto term = [&](int y) { return load_as<Total, V>(column + uint32(y * row_step)); };
    store(columns + i * V, p.template total<V, 4>(down, term));
  }
  __syncthreads();

  const int64 first_output = (int64(first_line) * s.out_width + left) * inner;
  for_each_aligned(first_output, lines * width * inner, [&](int i) {
    uint32 line = i, out_x = s.outputs.pop(line), outer = first_line + line;
    const int start = int(line * s.vectors.size * V) + s.inner.pop(out_x) - first;
    const auto term = [&](int x) { return load<1>(columns + (start + x * inner)); };
    const Total total = p.template total<1, 4>(Reach(p.cols, left + out_x), term)[0];
    out[first_output + i] = p(total, s.out_height.pop(outer), left + out_x, zero_point);
  });
}
