// Interpolation weights: megarray.formulas.interpolation.
#include "basics.cuh"

template <int TAPS> constexpr int taps_before = (TAPS - 1) / 2;

// sinc(t / 4) for t in [0, 1], by its power series.
template <class Real> DEVICE Real sinc_quarter(Real t) {
  constexpr double QUARTER_PI = 0.78539816339744830962;
  const Real square = t * t;
  Real total = 1;
#pragma unroll
  for (int k = sizeof(Real) == 4 ? 4 : 8; k > 0; --k) {
    total = fma(Real(-QUARTER_PI * QUARTER_PI / (2 * k * (2 * k + 1))) * square, total, Real(1));
  }
  return total;
}

// At distance d the weight is sin(pi d) sin(pi d / 4) / d^2. The first sine differs between taps
// only in sign, so normalising removes it; the second follows from t and u by angle addition.
template <class Real> DEVICE void lanczos_weights(Real t, Real u, Real (&weights)[8]) {
  constexpr Real ROOT_TWO = 1.41421356237309504880;
  const Real sinc_t = sinc_quarter(t), sinc_u = sinc_quarter(u);
  const Real a = t * sinc_t * (t * u), b = u * sinc_u * (t * u);
  weights[0] = -b / ((t + 3) * (t + 3));
  weights[1] = (a + ROOT_TWO * b) / ((t + 2) * (t + 2));
  weights[2] = (-ROOT_TWO * a - b) / ((t + 1) * (t + 1));
  weights[3] = u * sinc_t;
  weights[4] = t * sinc_u;
  weights[5] = (-ROOT_TWO * b - a) / ((u + 1) * (u + 1));
  weights[6] = (b + ROOT_TWO * a) / ((u + 2) * (u + 2));
  weights[7] = -a / ((u + 3) * (u + 3));
  Real total = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) total += weights[i];
  const Real inverse = 1 / total;
#pragma unroll
  for (int i = 0; i < 8; ++i) weights[i] *= inverse;
}

// The weights of 2, 4 or 8 taps at fraction t. At t = 0 they are exactly 0 and 1.
template <int TAPS, class Real> DEVICE void filter_weights(Real t, Real (&weights)[TAPS]) {
  const Real u = 1 - t;
  if constexpr (TAPS == 2) {
    weights[0] = u, weights[1] = t;
  } else if constexpr (TAPS == 4) {
    const Real outer = Real(-0.75) * t * u;
    weights[0] = outer * u;
    weights[1] = u * fma(t, fma(Real(-1.25), t, Real(1)), Real(1));
    weights[2] = t * fma(u, fma(Real(-1.25), u, Real(1)), Real(1));
    weights[3] = outer * t;
  } else {
    lanczos_weights(t, u, weights);
  }
}

// The weighted sum of the pixels tap(0), tap(1) and so on.
// Unless FINITE, a NaN or infinity under a zero weight is kept out.
template <int CHANNELS, bool FINITE, int TAPS, class Real, class Tap>
DEVICE Vec<Real, CHANNELS> blend(const Real (&weights)[TAPS], Tap tap) {
  Vec<Real, CHANNELS> total;
#pragma unroll
  for (int i = 0; i < TAPS; ++i) {
    const Vec<Real, CHANNELS> pixel = tap(i);
#pragma unroll
    for (int c = 0; c < CHANNELS; ++c) {
      const Real term = i ? fma(weights[i], pixel[c], total[c]) : weights[i] * pixel[c];
      total[c] = FINITE || weights[i] != 0 ? term : i ? total[c] : Real(-0.0);
    }
  }
  return total;
}
