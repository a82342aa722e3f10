// The border, rounding and activation rules. megarray.cuda.rendering defines each FORMULA.
#include "basics.cuh"

// NaN stays NaN.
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

FORMULA(borders.period) template <Border BORDER> int border_period(int size);
FORMULA(borders) template <Border BORDER> int mirrored(int position, int size);
FORMULA(borders.nearby) template <Border BORDER> double near_image(double position, double size);

// Which pixel a position on one axis reads. The constant border gives the closest one.
template <Border BORDER>
struct BorderMap {
  static constexpr bool PERIODIC = BORDER != Border::replicate && BORDER != Border::constant;
  static constexpr int FAR = 1 << 30;  // This is twice the largest size.
  int size;

  DEVICE int period() const { return border_period<BORDER>(size); }

  // A whole position that fits an int, and whose neighbours read the same pixels as those of a
  // whole, finite one. Out of line, as it is long and hardly ever runs.
  static __device__ __noinline__ double nearby(double position, int period) {
    if constexpr (PERIODIC) return near_image<Border::wrap>(position, period);
    else return near_image<BORDER>(position, FAR);
  }

  // The pixels of N positions in a row.
  template <int N> DEVICE void pixels(int position, int (&found)[N]) const {
    if constexpr (PERIODIC) {
      if (position < -period() || position >= period()) position %= period();
      position += position < 0 ? period() : 0;
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      found[i] = mirrored<BORDER>(position, size);
      position = PERIODIC && position + 1 == period() ? 0 : position + 1;
    }
  }
};

enum class Rounding { away, even };
enum class Runtime { none, onnxruntime, litert };

template <class Real>
struct Level {
  Real scale, zero;
};

FORMULA(rounding) template <Rounding ROUNDING, class Real> Real round_nearest(Real x);
FORMULA(rounding) template <Rounding ROUNDING, class Int> Int rounded_quotient(Int total, Int count);
FORMULA(rounding) template <class Real> Real decode(Real stored, Real scale, Real zero_point);
// LOW is the sign of the lowest level.
FORMULA(rounding) template <Rounding ROUNDING, bool SCALED, int LOW in {-1, 0}, bool FINITE,
                            Runtime RUNTIME, class Real>
Real before_saturation(Real value, Real scale, Real zero_point);

// Stores a float: as a float, or as saturate(round(value / scale) + zero), with NaN counting as 0.
// For ONNX Runtime it is the lowest level.
template <class Stored_, class Real_, Rounding ROUNDING, bool SCALED, Runtime RUNTIME>
struct Encoder {
  using Stored = Stored_;
  using Real = Real_;
  Real scale, zero, low, high;

  DEVICE Stored operator()(Real value) const {
    if constexpr (is_float<Stored>) {
      return cast<Stored>(value);
    } else if constexpr (!SCALED && sizeof(Real) == 4 && !is_signed<Stored>) {
      // The conversion truncates, saturates, and makes 0 of NaN.
      return max(min(__float2int_rz(level<true>(value)), int(high) & Stored(-1)), 0);
    } else if constexpr (sizeof(Stored) == 8) {
      return saturated<Stored>(level<false>(value));  // `high` is no float.
    } else {
      return Stored(fmin(fmax(level<false>(value), low), high));
    }
  }

  // Whether `value` would saturate, for a zero point of 0.
  DEVICE bool is_beyond(Real value) const {
    const Real own = before_saturation<ROUNDING, true, -1, true, RUNTIME>(value, scale, Real(0));
    return own < low || own > high;
  }

  template <bool FINITE> DEVICE Real level(Real value) const {
    constexpr int LOW = -is_signed<Stored>;
    return before_saturation<ROUNDING, SCALED, LOW, FINITE, RUNTIME>(value, scale, zero);
  }
};

enum class Activation {
  identity, relu, clip, leaky_relu, sigmoid, h_sigmoid, h_swish, silu, gelu, tanh
};

FORMULA(adapters) template <Activation ACTIVATION, class Number>
Number activate(Number value, const Number parameters[2]);
