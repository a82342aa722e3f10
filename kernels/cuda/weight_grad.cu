// conv2d_weight_grad for depthwise and other narrow groups. A thread keeps the filter of one pair
// of channels in registers. A block sums a run of pixels, and a reduction then adds up the runs.
#include "basics.cuh"

struct Gradient {
  WindowAxis rows, cols;
  Divisor runs, columns;  // A block has `lanes` threads for each of `columns` pairs.
  Divisor inputs, group_outputs, out_width, out_height;
  int lanes, run_pixels, pixels, pairs;
  int image_step, channel_step, pixel_step;
  int grad_image_step, grad_channel_step, grad_pixel_step;
  int input_step, tap_step;  // These count within one output channel's weights.
};

template <class In, class Grad, class Real, int KH, int KW>
__global__ void __launch_bounds__(BLOCK_THREADS, 1)
    weight_grad(const In* __restrict__ in, const Grad* __restrict__ grads, Real* __restrict__ runs,
                const Gradient s) {
  uint32 group = blockIdx.x, lane = threadIdx.x;
  const int run = s.runs.pop(group), column = s.columns.pop(lane), columns = s.columns.size;
  const int first_pair = group * columns;

  Real sums[KH][KW] = {};
  if (int(lane) < s.lanes && first_pair + column < s.pairs) {
    uint32 output = first_pair + column;
    const int input = s.inputs.pop(output);
    in += (s.group_outputs.quotient(output) * s.inputs.size + input) * s.channel_step;
    grads += output * s.grad_channel_step;
    const int first = run * s.run_pixels, stop = min(first + s.run_pixels, s.pixels);
#pragma unroll 1
    for (int pixel = first + lane; pixel < stop; pixel += s.lanes) {
      uint32 image = pixel;
      const int out_x = s.out_width.pop(image), out_y = s.out_height.pop(image);
      const int within = (out_y * s.out_width.size + out_x) * s.grad_pixel_step;
      const Real grad = cast<Real>(grads[int64(image) * s.grad_image_step + within]);
      const In* plane = pinned(in + int64(image) * s.image_step);
#pragma unroll
      for (int k = 0; k < KH * KW; ++k) {
        const int y = s.rows.start(out_y) + k / KW * s.rows.dilation;
        const int x = s.cols.start(out_x) + k % KW * s.cols.dilation;
        Real value = 0;
        if (s.rows.holds(y) && s.cols.holds(x)) {
          value = cast<Real>(plane[uint32((y * s.cols.size + x) * s.pixel_step)]);
        }
        sums[k / KW][k % KW] = fma(value, grad, sums[k / KW][k % KW]);
      }
    }
  }

  __shared__ Real shared[KW][BLOCK_THREADS + 1];
  __shared__ Real totals[WARP_LANES * KH * KW];
#pragma unroll
  for (int i = 0; i < KH; ++i) {
#pragma unroll
    for (int j = 0; j < KW; ++j) shared[j][threadIdx.x] = sums[i][j];
    __syncthreads();
    const int own = threadIdx.x / KW, j = threadIdx.x % KW;
    if (own < columns) {
      Real total = 0;
#pragma unroll 4
      for (int k = 0; k < s.lanes; ++k) total += shared[j][k * columns + own];
      totals[(own * KH + i) * KW + j] = total;
    }
    __syncthreads();
  }

  runs += int64(run) * s.pairs * (KH * KW);
#pragma unroll 1
  for (int i = threadIdx.x; i < min(columns, s.pairs - first_pair) * KH * KW; i += BLOCK_THREADS) {
    uint32 output = first_pair + i / (KH * KW);
    const int within = s.inputs.pop(output) * s.input_step + i % (KH * KW) * s.tap_step;
    runs[output * s.inputs.size * (KH * KW) + within] = totals[i];
  }
}
