// conv2d for depthwise and other narrow groups, where a matrix product would be nearly empty.
// A thread makes DIRECT_ROWS outputs below one another, and loads each pixel under them once.
#include "runtimes.cuh"

constexpr int DIRECT_ROWS = 4;

struct Direct {
  int image_step, out_image_step;
  WindowAxis rows, cols;
  // Output channels are counted by `inner` in NHWC and by `planes` in NCHW; the other is 1.
  Divisor inner, out_width, bands, planes, group_outputs;
  int out_height;
  int channel_step, pixel_step, out_channel_step;
  int first_tap, tap_step, input_step;  // These count within one output channel's weights.
  uint32 threads;
};

// A group has INPUTS channels. STRIDE and DILATION are those of the rows.
template <class In, class Weight, class Total, int INPUTS, int KH, int KW, int STRIDE, int DILATION,
          class Policy>
__global__ void __launch_bounds__(BLOCK_THREADS, 1)
    direct(const In* __restrict__ in, const Weight* __restrict__ weights,
           typename Policy::Stored* __restrict__ out,
           const typename Policy::Bias* __restrict__ bias,
           const typename Policy::Residual* __restrict__ residual,
           const typename Policy::Channel* __restrict__ channels, int* __restrict__ overflowed,
           const Policy epilogue, const Direct s) {
  constexpr int SPAN = (DIRECT_ROWS - 1) * STRIDE + (KH - 1) * DILATION + 1;
  constexpr int UNROLLED = KH * KW <= 25 ? KW : 1;
  // Round-off grows with the length of a sum, so a large filter is summed column by column.
  constexpr bool BY_COLUMNS = is_float<Total> && INPUTS * KH * KW > 256;
  uint32 image = thread_number();
  if (image >= s.threads) return;
  const int inner = s.inner.pop(image), out_x = s.out_width.pop(image);
  const int out_y = s.bands.pop(image) * DIRECT_ROWS, channel = s.planes.pop(image) + inner;

  const typename Policy::Arrays arrays{bias, residual, channels, overflowed};
  const int weight_zero = is_float<Total> ? 0 : epilogue.channel(arrays, channel).zero;
  const int left = s.cols.start(out_x), top = out_y * STRIDE - s.rows.before;
  const uint32 row_step = s.cols.size * s.pixel_step;
  in += int64(image) * s.image_step + s.group_outputs.quotient(channel) * INPUTS * s.channel_step;
  weights += channel * INPUTS * (KH * KW) + s.first_tap;

  Total totals[DIRECT_ROWS] = {};
#pragma unroll 1
  for (int c = 0; c < INPUTS; ++c, in += s.channel_step, weights += s.input_step) {
    in = pinned(in), weights = pinned(weights);
#pragma unroll UNROLLED
    for (int j = 0; j < KW; ++j) {
      Total taps[KH], column[DIRECT_ROWS] = {};
      Total(&sums)[DIRECT_ROWS] = BY_COLUMNS ? column : totals;
#pragma unroll
      for (int i = 0; i < KH; ++i) {
        taps[i] = cast<Total>(weights[(i * KW + j) * s.tap_step]) - weight_zero;
      }
      const int x = left + j * s.cols.dilation;
      const uint32 corner = top * row_step + uint32(x) * s.pixel_step;
#pragma unroll
      for (int r = 0; r < SPAN; ++r) {
        Total value = 0;
        if (s.cols.holds(x) && s.rows.holds(top + r)) {
          value = cast<Total>(in[corner + r * row_step]) - (is_float<Total> ? 0 : epilogue.left_zero);
        }
#pragma unroll
        for (int o = 0; o < DIRECT_ROWS; ++o) {
          const int below = r - o * STRIDE, i = below / DILATION;
          if (below < 0 || below % DILATION || i >= KH) continue;
          if constexpr (is_float<Total>) sums[o] = fma(taps[i], value, sums[o]);
          else sums[o] += taps[i] * value;
        }
      }
      if constexpr (BY_COLUMNS) {
#pragma unroll
        for (int o = 0; o < DIRECT_ROWS; ++o) totals[o] += column[o];
      }
    }
  }

  const int out_row_step = s.out_width.size * s.inner.size;
  int64 place = int64(image) * s.out_image_step +
                (channel * s.out_channel_step + out_y * out_row_step + out_x * s.inner.size);
#pragma unroll
  for (int o = 0; o < DIRECT_ROWS; ++o, place += out_row_step) {
    if (out_y + o >= s.out_height) break;
    if constexpr (is_float<Total>) out[place] = epilogue(totals[o], arrays, channel, place);
    else out[place] = epilogue(int64(totals[o]), arrays, channel, place);
  }
}
