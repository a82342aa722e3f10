// From a finished sum of products to the stored element. The steps are those of
// megarray.formulas.epilogue, and each is rounded on its own, so quantized results keep their bits.
#include "rules.cuh"

struct Absent {};

// The encoder of an epilogue whose steps are all on integers.
template <class Stored_>
struct IntegerEncoder {
  using Stored = Stored_;
  using Real = int64;
  int unused;
  DEVICE Stored operator()(int64 value) const { return saturated<Stored>(value); }
  DEVICE bool is_beyond(int64 value) const { return value != Stored(value); }
};

// The steps at which a result can leave its range. Each has a byte of the overflow flag.
constexpr int SUM_STEP = 0, BIAS_STEP = 1, RESIDUAL_STEP = 2, ACTIVATION_STEP = 3;

template <class Real>
struct OutputChannel {
  Real scale, out_scale;
  int zero;  // This is the zero point of the weights.
};

// The arrays of one call. Any may be null.
template <class Bias, class Residual, class Channel>
struct EpilogueArrays {
  const Bias* bias;
  const Residual* residual;
  const Channel* channels;
  int* overflowed;
};

template <class Real>
struct Scales {
  Real product, residual, residual_zero;
};

FORMULA(epilogues) template <bool SCALED, bool BIASED, bool JOINED, class Real>
Real before_activation(Real total, Real bias, Real residual, const Scales<Real>& scales);

template <class Bias_, class Residual_, bool INTEGER_RESIDUAL, Activation ACTIVATION,
          bool CHECKS_RANGE, class Encode>
struct Epilogue {
  using Bias = Bias_;
  using Residual = Residual_;
  using Stored = typename Encode::Stored;
  using Real = typename Encode::Real;
  using Channel = OutputChannel<Real>;
  using Arrays = EpilogueArrays<Bias, Residual, Channel>;

  Encode encode;
  Channel shared;  // It stands in for a table whose channels are all alike.
  Real residual_scale, residual_zero;
  Real parameters[2];  // These are the activation's.
  int left_zero, full_bias;

  DEVICE Channel channel(const Arrays& arrays, int number) const {
    return arrays.channels ? arrays.channels[number] : shared;
  }

  // The value after step LAST. Total is a float, or an integer that no step can wrap.
  template <int LAST, class Total>
  DEVICE Real after(Total total, const Arrays& arrays, int number, int64 place) const {
    constexpr bool BIASED = LAST >= BIAS_STEP && !is_same<Bias, Absent>;
    constexpr bool JOINED = LAST >= RESIDUAL_STEP && !is_same<Residual, Absent>;
    constexpr bool EXACT_BIAS = BIASED && !is_float<Total> && !is_float<Bias>;
    constexpr bool EXACT_RESIDUAL = JOINED && !is_float<Total> && INTEGER_RESIDUAL;
    if constexpr (EXACT_BIAS) total += int64(arrays.bias[full_bias ? place : number]);
    if constexpr (EXACT_RESIDUAL) total += int64(arrays.residual[place]);
    Real value = cast<Real>(total);
    if constexpr (is_float<Real>) {
      constexpr bool REAL_BIAS = BIASED && !EXACT_BIAS, REAL_RESIDUAL = JOINED && !EXACT_RESIDUAL;
      Real bias = 0, residual = 0;
      if constexpr (REAL_BIAS) bias = cast<Real>(arrays.bias[full_bias ? place : number]);
      if constexpr (REAL_RESIDUAL) residual = cast<Real>(arrays.residual[place]);
      const Scales<Real> scales{channel(arrays, number).scale, residual_scale, residual_zero};
      value = before_activation<!is_float<Total>, REAL_BIAS, REAL_RESIDUAL>(value, bias, residual,
                                                                            scales);
    }
    return LAST == ACTIVATION_STEP ? activate<ACTIVATION>(value, parameters) : value;
  }

  // What to store at `place` in channel `number`.
  template <class Total>
  DEVICE Stored operator()(Total total, const Arrays& arrays, int number, int64 place) const {
    Encode own = encode;
    if constexpr (is_float<Real>) own.scale = channel(arrays, number).out_scale;
    const Real value = after<ACTIVATION_STEP>(total, arrays, number, place);
    if constexpr (CHECKS_RANGE) {
      if (own.is_beyond(value)) {
        int cause = ACTIVATION_STEP;
        if (own.is_beyond(after<RESIDUAL_STEP>(total, arrays, number, place))) cause = RESIDUAL_STEP;
        if (own.is_beyond(after<BIAS_STEP>(total, arrays, number, place))) cause = BIAS_STEP;
        if (own.is_beyond(after<SUM_STEP>(total, arrays, number, place))) cause = SUM_STEP;
        reinterpret_cast<uint8*>(arrays.overflowed)[cause] = 1;
      }
    }
    return own(value);
  }
};
