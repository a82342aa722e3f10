// From a finished sum of products to the stored element: megarray.formulas.epilogue. The steps
// are the same and each is rounded on its own, so quantized results have the same bits.
#include "rules.cuh"

struct Absent {};

// The encoder of an epilogue whose steps are all on integers.
template <class Stored_, bool SATURATES>
struct IntegerEncoder {
  using Stored = Stored_;
  using Real = int64;
  int64 low, high;
  DEVICE Stored operator()(int64 value) const {
    return Stored(SATURATES ? clamp(value, low, high) : value);
  }
};

template <class Real>
struct OutputChannel {
  Real scale, out_scale;
  int zero;  // of the weights
};

template <class Bias_, class Residual_, Activation ACTIVATION, bool CHECKS_RANGE, class Encode>
struct Epilogue {
  using Bias = Bias_;
  using Residual = Residual_;
  using Stored = typename Encode::Stored;
  using Real = typename Encode::Real;
  using Channel = OutputChannel<Real>;

  Encode encode;
  Channel shared;  // stands in for a table whose channels are all alike
  Real residual_scale, residual_zero;
  int full_bias;

  // The arrays of one call. Any may be null.
  struct Arrays {
    const Bias* bias;
    const Residual* residual;
    const Channel* channels;
    int* overflowed;
  };

  DEVICE Channel channel(const Arrays& arrays, int number) const {
    return arrays.channels ? arrays.channels[number] : shared;
  }

  // What to store at `place` in channel `number`. Total is a float, or int64 for an exact sum.
  template <class Total>
  DEVICE Stored operator()(Total total, const Arrays& arrays, int number, int64 place) const {
    constexpr bool BIASED = !is_same<Bias, Absent>;
    constexpr bool EXACT_BIAS = BIASED && !is_float<Total> && !is_float<Bias>;
    const int64 bias_place = full_bias ? place : number;
    if constexpr (EXACT_BIAS) total = uint64(total) + uint64(arrays.bias[bias_place]);
    if constexpr (is_float<Real>) {
      const Channel own = channel(arrays, number);
      Real value = Real(total);
      if constexpr (!is_float<Total>) value *= own.scale;
      if constexpr (BIASED && !EXACT_BIAS) value += cast<Real>(arrays.bias[bias_place]);
      if constexpr (!is_same<Residual, Absent>) {
        value += (cast<Real>(arrays.residual[place]) - residual_zero) * residual_scale;
      }
      value = activate<ACTIVATION>(value);
      if constexpr (CHECKS_RANGE) {
        const Real level = value / own.out_scale;
        if (level <= encode.low - 0.5 || level >= encode.high + 0.5) *arrays.overflowed = 1;
      }
      return Encode{own.out_scale, encode.zero, encode.low, encode.high}(value);
    } else {
      if constexpr (!is_same<Residual, Absent>)
        total = uint64(total) + uint64(arrays.residual[place]);
      total = activate<ACTIVATION>(total);
      if (CHECKS_RANGE && total != int32(total)) *arrays.overflowed = 1;
      return encode(total);
    }
  }
};
