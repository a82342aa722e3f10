// Interpolation weights. megarray.cuda.rendering defines each FORMULA.
#include "basics.cuh"

template <int TAPS> constexpr int taps_before = (TAPS - 1) / 2;

// The weights of the taps at fraction t. At t = 0 they are exactly 0 and 1.
FUSED_FORMULA(interpolation.weights) template <int TAPS in {2, 4, 8}, class Real>
void filter_weights(Real t, Real (&weights)[TAPS]);

// Unless FINITE, a NaN or infinity under a zero weight is kept out.
FUSED_FORMULA(interpolation.blend) template <bool FINITE, int TAPS in {2, 4, 8}, class Real>
Real weighted_sum(const Real (&factors)[TAPS], const Real (&values)[TAPS]);

// The weighted sum of the pixels tap(0), tap(1) and so on.
template <int CHANNELS, bool FINITE, int TAPS, class Real, class Tap>
DEVICE Vec<Real, CHANNELS> blend(const Real (&weights)[TAPS], Tap tap) {
  Real values[CHANNELS][TAPS];
#pragma unroll
  for (int i = 0; i < TAPS; ++i) {
    const Vec<Real, CHANNELS> pixel = tap(i);
#pragma unroll
    for (int c = 0; c < CHANNELS; ++c) values[c][i] = pixel[c];
  }
  Vec<Real, CHANNELS> total;
#pragma unroll
  for (int c = 0; c < CHANNELS; ++c) total[c] = weighted_sum<FINITE>(weights, values[c]);
  return total;
}
