// The pixels that a filter of resize covers on one axis, and their weights.
#include "images.cuh"

enum class Interpolation { nearest, linear, cubic, lanczos3, lanczos4, area };

FORMULA(adapters) template <Interpolation INTERPOLATION, class Real> Real filter_reach(Real step);
// The first pixel and the one after the last. Unless ANTIALIAS, they may lie outside the image.
FORMULA(adapters) template <Interpolation INTERPOLATION, bool ANTIALIAS>
Vec<double, 2> filter_support(double position, double step, double size);
FUSED_FORMULA(adapters) template <Interpolation INTERPOLATION, bool ANTIALIAS, class Real>
Real tap_weight(Real offset, Real step);

// Offsets from the centre are of type Offset, and weights of type Sum.
template <Interpolation INTERPOLATION, bool ANTIALIAS, class Sum_, class Offset>
struct Footprint {
  using Sum = Sum_;
  // Unless it is widened, a filter has a fixed number of taps, which may read the edge twice.
  static constexpr bool WIDENS = ANTIALIAS && INTERPOLATION != Interpolation::nearest;
  int first, stop, whole;
  Offset offset, step, inverse_step;  // Pixel `whole` lies `offset` from the centre.

  static DEVICE Footprint of(int first, int stop, int whole, Offset offset, Offset step) {
    const Offset least = INTERPOLATION == Interpolation::area ? 0x1p-59 : 1;
    step = WIDENS ? fmax(step, least) : 1;
    return {first, stop, whole, offset, step, 1 / step};
  }

  // `position` is measured between pixel edges.
  static DEVICE Footprint around(double position, double step, double size) {
    const auto ends = filter_support<INTERPOLATION, ANTIALIAS>(position, step, size);
    const double whole = floor(position);
    return of(int(ends[0]), int(ends[1]), int(whole), Offset(whole + 0.5 - position), Offset(step));
  }

  // The weights sum to about 1, so that large floats do not overflow.
  DEVICE Sum weight(int pixel) const {
    Offset own = Offset(pixel - whole) + offset;
    if constexpr (WIDENS && INTERPOLATION != Interpolation::area) {
      // One correction keeps whole quotients exact, and spares the formula a slow division.
      const Offset quotient = own * inverse_step;
      own = fma(fma(-quotient, step, own), inverse_step, quotient);
    }
    const Offset width = INTERPOLATION == Interpolation::area ? step : 1;
    return Sum(inverse_step * tap_weight<INTERPOLATION, ANTIALIAS>(own, width));
  }

  template <class Term> DEVICE Sum total(Term term) const {
    Sum sum = 0;
#pragma unroll 2
    for (int pixel = first; pixel < stop; ++pixel) sum += term(pixel);
    return sum;
  }
};

// A footprint that keeps its first TAPS weights in its thread's column of a shared table.
template <class Footprint, int TAPS, int THREADS>
struct Weights : Footprint {
  using Sum = typename Footprint::Sum;
  Sum* column;
  Sum inverse;  // It makes the weights sum to 1.

  DEVICE void build(const Footprint& footprint, Sum* table) {
    static_cast<Footprint&>(*this) = footprint;
    column = table + threadIdx.x;
    Sum sum = 0;
#pragma unroll 2
    for (int tap = 0; tap < this->stop - this->first; ++tap) {
      const Sum own = this->weight(this->first + tap);
      if (tap < TAPS) column[tap * THREADS] = own;
      sum += own;
    }
    inverse = 1 / sum;
  }

  // Calls add(pixel, weight) for the pixels from `from` to before `to`.
  template <int UNROLL, class Add> DEVICE void for_each(int from, int to, Add add) const {
    const int kept = min(to, this->first + TAPS);
#pragma unroll(UNROLL)
    for (int pixel = from; pixel < kept; ++pixel)
      add(pixel, column[(pixel - this->first) * THREADS]);
#pragma unroll 1
    for (int pixel = max(from, kept); pixel < to; ++pixel) add(pixel, this->weight(pixel));
  }
};
