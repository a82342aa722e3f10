// The border, rounding and activation rules: megarray.formulas, step for step.
#include "basics.cuh"

// NaN stays NaN in these three.
template <class T> DEVICE T smaller(T a, T b) { return a < b || a != a ? a : b; }
template <class T> DEVICE T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> DEVICE T clamp(T x, T low, T high) {
  return x < low ? low : x > high ? high : x;
}

template <class T> constexpr bool is_signed = T(-1) < T(1);
template <class T> constexpr T highest = T(~0ull >> (64 - 8 * sizeof(T) + is_signed<T>));
template <class T> constexpr int64 lowest = is_signed<T> ? -int64(highest<T>) - 1 : 0;

// An integer, or the whole part of a float, as the nearest integer of type To. NaN gives 0.
template <class To, class From> DEVICE To saturated(From x) {
  if constexpr (is_float<From>) {
    if (double(x) >= double(highest<To>)) return highest<To>;
    return x != x ? To(0) : To(fmax(double(x), double(lowest<To>)));
  } else {
    if constexpr (is_signed<From>) {
      if (x < 0) return To(larger<int64>(x, lowest<To>));
    }
    return To(smaller<uint64>(x, highest<To>));
  }
}

// Finds the integers that are past a plan's safe_magnitude.
struct Guard {
  uint64 offset, span;
  DEVICE bool unsafe(uint64 x) const { return x + offset > span; }
};

enum class Border { replicate, reflect, reflect_101, wrap, constant };

// Which pixel a position on one axis reads. The constant border gives the closest one.
template <Border BORDER>
struct BorderMap {
  static constexpr bool PERIODIC = BORDER != Border::replicate && BORDER != Border::constant;
  static constexpr int FAR = 1 << 30;  // This is twice the largest size.
  int size;

  DEVICE int mirror() const { return 2 * size - (BORDER == Border::reflect_101 ? 2 : 1); }
  DEVICE int period() const {
    return BORDER == Border::wrap ? size : BORDER == Border::reflect ? 2 * size : max(mirror(), 1);
  }

  // A whole position that fits an int, and whose neighbours read the same pixels as those of a
  // whole, finite one. Out of line, as it is long and hardly ever runs.
  static __device__ __noinline__ double nearby(double position, int period) {
    return PERIODIC ? fmod(position, double(period)) : clamp<double>(position, -FAR, FAR);
  }

  // The pixels of N positions in a row.
  template <int N> DEVICE void pixels(int position, int (&found)[N]) const {
    if constexpr (PERIODIC) {
      if (position < -period() || position >= period()) position %= period();
      position += position < 0 ? period() : 0;
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if constexpr (!PERIODIC) found[i] = max(min(position, size - 1), 0);
      else found[i] = BORDER == Border::wrap ? position : min(position, mirror() - position);
      position = PERIODIC && position + 1 == period() ? 0 : position + 1;
    }
  }
};

enum class Rounding { away, even };

// Adding a full half would carry the largest value below 0.5 up to 1.
template <class Real> constexpr Real almost_half = 0.5 - (sizeof(Real) == 4 ? 0x1p-25 : 0x1p-54);

template <Rounding ROUNDING, class Real> DEVICE Real round_nearest(Real x) {
  if constexpr (ROUNDING == Rounding::even) return rint(x);
  else return trunc(x + copysign(almost_half<Real>, x));
}

// total / count, rounded exactly, for count > 0.
template <Rounding ROUNDING, class T> DEVICE T rounded_quotient(T total, T count) {
  T quotient = total / count, rest = total - quotient * count;
  if (rest < 0) quotient -= 1, rest += count;
  const bool tie_goes_up = ROUNDING == Rounding::even ? quotient & 1 : total >= 0;
  return quotient + (2 * rest > count || (2 * rest == count && tie_goes_up));
}

// Stores a float: as a float, or as saturate(round(value / scale) + zero), with NaN counting as 0.
template <class Stored_, class Real_, Rounding ROUNDING, bool SCALED>
struct Encoder {
  using Stored = Stored_;
  using Real = Real_;
  Real scale, zero, low, high;

  DEVICE Stored operator()(Real value) const {
    if constexpr (is_float<Stored>) {
      return cast<Stored>(value);
    } else if constexpr (!SCALED && ROUNDING == Rounding::away && sizeof(Real) == 4 &&
                         Stored(-1) > 0) {
      // The conversion truncates, saturates, and makes 0 of NaN.
      return max(min(__float2int_rz(value + almost_half<Real>), int(high) & Stored(-1)), 0);
    } else {
      value = value != value ? 0 : value;
      if constexpr (SCALED) value = round_nearest<ROUNDING>(value / scale) + zero;
      else value = round_nearest<ROUNDING>(value);
      if constexpr (sizeof(Stored) == 8) return saturated<Stored>(value);  // `high` is no float
      else return Stored(fmin(fmax(value, low), high));
    }
  }

  // Whether `value` would saturate, for a zero point of 0.
  DEVICE bool is_beyond(Real value) const {
    const Real level = round_nearest<ROUNDING>(value / scale);
    return level < low || level > high;
  }
};

// megarray.formulas.activations. The smooth ones use the GPU's own functions.
enum class Activation {
  identity, relu, clip, leaky_relu, sigmoid, h_sigmoid, h_swish, silu, gelu, tanh
};

template <Activation ACTIVATION, class T> DEVICE T activate(T value, const T (&parameters)[2]) {
  if constexpr (ACTIVATION == Activation::relu) return value < 0 ? 0 : value;
  else if constexpr (ACTIVATION == Activation::sigmoid) return 1 / (1 + exp(-value));
  else if constexpr (ACTIVATION == Activation::identity) return value;
  else if constexpr (ACTIVATION == Activation::tanh) return tanh(value);
  else if constexpr (ACTIVATION == Activation::clip) {
    return value < parameters[0] ? parameters[0] : value > parameters[1] ? parameters[1] : value;
  } else if constexpr (ACTIVATION == Activation::leaky_relu) {
    return value < 0 ? value * parameters[0] : value;
  } else if constexpr (ACTIVATION == Activation::h_sigmoid) {
    return (value < -3 ? 0 : value > 3 ? 6 : value + 3) * T(1.0 / 6);
  } else if constexpr (ACTIVATION == Activation::silu || ACTIVATION == Activation::gelu) {
    const T a = fmin(fabs(value), T(1000)), relu = value < 0 ? 0 : value;
    if constexpr (ACTIVATION == Activation::silu) return relu - a / (1 + exp(a));
    else return relu - a * erfc(a * T(0.70710678118654752)) / 2;
  } else {
    static_assert(ACTIVATION == Activation::h_swish, "this activation has no formula");
    return value * clamp<T>(value + 3, 0, 6) / 6;
  }
}
