// conv_transpose2d. Each output gathers a term from every input pixel whose window has a tap on it,
// and then goes through the epilogue.
#include "runtimes.cuh"
#include "fold.cuh"

// The two sources of terms. of() gives a function of the tap and the input pixel, for one channel
// of one image.

// cuBLAS has multiplied each input pixel by each tap. Integer sums still lack their zero points,
// which are added as in finish.cu.
template <class Sum, class Total_>
struct Products {
  using In = Sum;
  using Weight = Absent;
  using Total = Total_;
  uint32 image_step, pixel_step, group_step, output_step, tap_step;
  uint32 left_sums, right_sums;  // The products with each operand's row of ones start here.
  int left_shift, right_shift, depth;

  DEVICE auto of(const Sum* sums, const Absent*, uint32 image, uint32 group, uint32 output,
                 int left_zero, int right_zero) const {
    sums = pinned(sums + group * group_step);
    return [=](uint32 tap, uint32 pixel) -> Total {
      const uint32 row = image * image_step + pixel * pixel_step;
      const uint32 column = output * output_step + tap * tap_step;
      Total term = sums[row + column];
      if constexpr (!is_float<Total>) {
        const int left = left_shift - left_zero, right = right_shift - right_zero;
        if (right) term += int64(right) * sums[left_sums + row];
        if (left) term += int64(left) * (sums[right_sums + column] + depth * right);
      }
      return term;
    };
  }
};

// For narrow groups, where a matrix product would be nearly empty.
template <class In_, class Weight_, class Total_, int INPUTS>
struct Operands {
  using In = In_;
  using Weight = Weight_;
  using Total = Total_;
  uint32 image_step, pixel_step, channel_step;
  uint32 input_step, output_step, tap_step;  // These are the weights'.

  DEVICE auto of(const In* in, const Weight* weights, uint32 image, uint32 group, uint32 output,
                 int left_zero, int right_zero) const {
    in = pinned(in + int64(image) * image_step + group * INPUTS * channel_step);
    weights = pinned(weights + (group * INPUTS * input_step + output * output_step));
    return [=](uint32 tap, uint32 pixel) {
      Total term = 0;
#pragma unroll
      for (int c = 0; c < INPUTS; ++c) {
        const Total value = cast<Total>(in[c * channel_step + pixel * pixel_step]);
        const Total weight = cast<Total>(weights[c * input_step + tap * tap_step]);
        if constexpr (is_float<Total>) term = fma(value, weight, term);
        else term += (value - left_zero) * (weight - right_zero);
      }
      return term;
    };
  }
};

// A part of the result. Its axes have only the input pixels that reach it.
struct OutputTile {
  FoldAxis rows, cols;
  // Output channels are counted by `inner` in NHWC and by `planes` in NCHW; the other is 1.
  Divisor inner, planes, group_outputs;
  int64 start;
  int image_step, channel_step, row_step;
};

struct Output {
  uint32 image;
  int channel, y, x;

  DEVICE Output(const OutputTile& s, uint32 number) : image(number) {
    const int inner = s.inner.pop(image);
    x = s.cols.size.pop(image), y = s.rows.size.pop(image);
    channel = s.planes.pop(image) + inner;
  }
};

template <class Terms, bool PHASED, class Policy>
__global__ void __launch_bounds__(BLOCK_THREADS, 1)
    conv_transpose(const typename Terms::In* __restrict__ in,
                   const typename Terms::Weight* __restrict__ weights,
                   typename Policy::Stored* __restrict__ out,
                   const typename Policy::Bias* __restrict__ bias,
                   const typename Policy::Residual* __restrict__ residual,
                   const typename Policy::Channel* __restrict__ channels,
                   int* __restrict__ overflowed, const Policy epilogue, const Terms terms,
                   const OutputTile s, const Spread spread) {
  using Total = typename Terms::Total;
  const typename Policy::Arrays arrays{bias, residual, channels, overflowed};
  const auto sum = [&](uint32 number) {
    const Output own(s, number);
    uint32 group = own.channel;
    const int output = s.group_outputs.pop(group);
    const int weight_zero = is_float<Total> ? 0 : epilogue.channel(arrays, own.channel).zero;
    const auto term = terms.of(in, weights, own.image, group, output, epilogue.left_zero, weight_zero);
    Total total = 0;
    s.rows.for_each_tap(own.y, [&](int i, int y) {
      Total part = 0;
      s.cols.for_each_tap(own.x, [&](int j, int x) {
        part += term(i * s.cols.kernel + j, y * s.cols.outputs + x);
      });
      total += part;
    });
    return total;
  };
  for_each_pixel<PHASED, Total>(spread, sum, [&](uint32 number, Total total) {
    const Output own(s, number);
    const int within = own.channel * s.channel_step + own.y * s.row_step + own.x * s.inner.size;
    const int64 place = s.start + int64(own.image) * s.image_step + within;
    if constexpr (is_float<Total>) out[place] = epilogue(total, arrays, own.channel, place);
    else out[place] = epilogue(int64(total), arrays, own.channel, place);
  });
}
