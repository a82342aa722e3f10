// Results that have the bits of ONNX Runtime, whose Arithmetic is float32, or of LiteRT.
#include "epilogue.cuh"

// megarray.formulas.epilogue.Scales, as far as a runtime reads it.
template <class Arithmetic>
struct RuntimeScales {
  Arithmetic product, shift, low, high, out_zero;
};

FORMULA(epilogues) template <class Arithmetic in {float32, float64, int64}>
int runtime_level(int64 total, const RuntimeScales<Arithmetic>& scales);

// It takes the place of an Epilogue.
template <class Bias_, class Stored_, class Arithmetic>
struct RuntimeEpilogue {
  using Bias = Bias_;
  using Residual = Absent;
  using Stored = Stored_;
  struct Channel {
    Arithmetic scale, shift;
    int zero;
  };
  using Arrays = EpilogueArrays<Bias, Residual, Channel>;
  static constexpr bool full_bias = false;

  Channel shared;
  Arithmetic low, high, out_zero;
  int left_zero;

  DEVICE Channel channel(const Arrays& arrays, int number) const {
    return arrays.channels ? arrays.channels[number] : shared;
  }

  DEVICE Stored operator()(int64 total, const Arrays& arrays, int number, int64) const {
    if constexpr (!is_same<Bias, Absent>) total += arrays.bias[number];
    const Channel own = channel(arrays, number);
    return runtime_level<Arithmetic>(total, {own.scale, own.shift, low, high, out_zero});
  }
};

// How the last pass of a reduction stores a total.
template <class Stored_, class Arithmetic>
struct RuntimeMean {
  using Stored = Stored_;
  RuntimeScales<Arithmetic> scales;
  DEVICE Stored operator()(int64 total, int*) const { return runtime_level(total, scales); }
};
