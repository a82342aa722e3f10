// conv2d for depthwise and other narrow groups, where a matrix product would be nearly empty.
// A thread makes DIRECT_ROWS outputs below one another, and loads each pixel under them once.
#include "runtimes.cuh"
#include "staging.cuh"

constexpr int DIRECT_ROWS = 4;

struct Direct {
  int image_step, out_image_step;
  WindowAxis rows, cols;
  // Lanes lie along `inner` vectors of output channels, of which there are `planes` runs.
  Divisor inner, across, bands, planes, group_outputs;
  int out_height, out_width;  // `across` is this width, or whole blocks that cover it.
  int channel_step, pixel_step, out_channel_step, out_pixel_step;
  int first_tap, tap_step, input_step;  // These count within one output channel's weights.
  int threads, block_threads;
};

// A thread's first output.
template <int V>
struct Band {
  uint32 image;
  int channel, y, x;
  int64 place;

  DEVICE Band(const Direct& s, uint32 number) : image(number) {
    const int inner = s.inner.pop(image);
    x = s.across.pop(image), y = s.bands.pop(image) * DIRECT_ROWS;
    channel = (s.planes.pop(image) * s.inner.size + inner) * V;
    const int within = channel * s.out_channel_step + (y * s.out_width + x) * s.out_pixel_step;
    place = int64(image) * s.out_image_step + within;
  }
};

// A group has INPUTS channels. STRIDE and DILATION are those of the rows. A thread makes V
// neighbouring channels of a depthwise layer. If STAGED, the rows of a plane end inside sectors, so
// a block stores its outputs together. It has whole bands, which are one run, or a part of one.
template <class In, class Weight, class Total, int INPUTS, int KH, int KW, int STRIDE, int DILATION,
          int V, bool STAGED, class Policy>
__global__ void __launch_bounds__(BLOCK_THREADS, 1)
    direct(const In* __restrict__ in, const Weight* __restrict__ weights,
           typename Policy::Stored* __restrict__ out,
           const typename Policy::Bias* __restrict__ bias,
           const typename Policy::Residual* __restrict__ residual,
           const typename Policy::Channel* __restrict__ channels, int* __restrict__ overflowed,
           const Policy epilogue, const Direct s) {
  using Stored = typename Policy::Stored;
  constexpr int SPAN = (DIRECT_ROWS - 1) * STRIDE + (KH - 1) * DILATION + 1;
  constexpr int UNROLLED = KH * KW * V <= 36 ? KW : 1;
  // Round-off grows with the length of a sum, so a large filter is summed column by column.
  constexpr bool BY_COLUMNS = is_float<Total> && INPUTS * KH * KW > 256;
  const int leader = blockIdx.x * s.block_threads;
  const Band<V> first(s, leader);
  const bool is_part = STAGED && s.out_width > BLOCK_THREADS;
  const int count = min(s.block_threads, is_part ? s.out_width - first.x : s.threads - leader);
  const bool works = int(threadIdx.x) < count;
  if (!STAGED && !works) return;
  const Band<V> band(s, leader + (works ? threadIdx.x : 0));
  const int channel = band.channel;

  const typename Policy::Arrays arrays{bias, residual, channels, overflowed};
  int weight_zeros[V];
#pragma unroll
  for (int v = 0; v < V; ++v) {
    weight_zeros[v] = is_float<Total> ? 0 : epilogue.channel(arrays, channel + v).zero;
  }
  const int left = s.cols.start(band.x), top = band.y * STRIDE - s.rows.before;
  const uint32 row_step = s.cols.size * s.pixel_step;
  in += int64(band.image) * s.image_step + s.group_outputs.quotient(channel) * INPUTS * s.channel_step;
  weights += channel * INPUTS * (KH * KW) + s.first_tap;

  Total totals[DIRECT_ROWS][V] = {};
#pragma unroll 1
  for (int c = 0; c < INPUTS; ++c, in += s.channel_step, weights += s.input_step) {
    in = pinned(in), weights = pinned(weights);
#pragma unroll UNROLLED
    for (int j = 0; j < KW; ++j) {
      Total taps[KH][V], column[DIRECT_ROWS][V] = {};
      Total(&sums)[DIRECT_ROWS][V] = BY_COLUMNS ? column : totals;
#pragma unroll
      for (int k = 0; k < KH * V; ++k) {
        const int i = k / V, v = k % V;
        taps[i][v] = cast<Total>(weights[(i * KW + j) * s.tap_step + v * KH * KW]) - weight_zeros[v];
      }
      const int x = left + j * s.cols.dilation;
      const uint32 corner = top * row_step + uint32(x) * s.pixel_step;
#pragma unroll
      for (int r = 0; r < SPAN; ++r) {
        Vec<Total, V> values = {};
        if (s.cols.holds(x) && s.rows.holds(top + r)) {
          values = load_as<Total, V>(in + (corner + r * row_step));
#pragma unroll
          for (int v = 0; v < V; ++v) values[v] -= is_float<Total> ? 0 : epilogue.left_zero;
        }
#pragma unroll
        for (int k = 0; k < DIRECT_ROWS * V; ++k) {
          const int o = k / V, v = k % V, below = r - o * STRIDE, i = below / DILATION;
          if (below < 0 || below % DILATION || i >= KH) continue;
          if constexpr (is_float<Total>) sums[o][v] = fma(taps[i][v], values[v], sums[o][v]);
          else sums[o][v] += taps[i][v] * values[v];
        }
      }
      if constexpr (BY_COLUMNS) {
#pragma unroll
        for (int k = 0; k < DIRECT_ROWS * V; ++k) totals[k / V][k % V] += column[k / V][k % V];
      }
    }
  }

  const int out_row_step = s.out_width * s.out_pixel_step;
  const auto for_each_row = [&](auto put) {
    int64 place = band.place;
#pragma unroll
    for (int o = 0; o < DIRECT_ROWS; ++o, place += out_row_step) {
      if (band.y + o >= s.out_height) break;
      Vec<Stored, V> results;
#pragma unroll
      for (int v = 0; v < V; ++v) {
        const Total total = totals[o][v];
        if constexpr (is_float<Total>) results[v] = epilogue(total, arrays, channel + v, place + v);
        else results[v] = epilogue(int64(total), arrays, channel + v, place + v);
      }
      put(o, place, results);
    }
  };
  if constexpr (STAGED) {
    __shared__ Stored tile[DIRECT_ROWS * BLOCK_THREADS];
    const auto keep = [&](int o, int64 place, auto results) {
      tile[is_part ? o * count + threadIdx.x : place - first.place] = results[0];
    };
    if (works) for_each_row(keep);
    __syncthreads();
    const int runs = is_part ? min(DIRECT_ROWS, s.out_height - first.y) : 1;
    const int length = is_part ? count : Band<V>(s, leader + count).place - first.place;
#pragma unroll 1
    for (int o = 0; o < runs; ++o) {
      const int64 start = first.place + o * out_row_step;
      for_each_aligned(start, length, [&](int i) { out[start + i] = tile[o * length + i]; });
    }
  } else {
    for_each_row([&](int, int64 place, auto results) { store(out + place, results); });
  }
}
