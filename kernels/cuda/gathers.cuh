// The gathers, which filter one plane at a point. inside() is for points that they surround.
#include "coordinates.cuh"
#include "filters.cuh"
#include "footprints.cuh"
#include "rules.cuh"

constexpr int TILE_THREADS = 64;

DEVICE bool is_within(int position, int size) { return uint32(position) < uint32(size); }

// A filter of TAPS x TAPS pixels.
template <class Pixels_, int TAPS, Border BORDER_>
struct Gather {
  using Pixels = Pixels_;
  using Pixel = typename Pixels::Pixel;
  using Real = Either<is_same<typename Pixels::Real, double>, double, float>;
  static constexpr Border BORDER = BORDER_;
  static constexpr bool NEAREST = TAPS == 1, WIDENS = false, FINITE = Pixels::FINITE;
  static constexpr bool BY_WORDS = Pixels::BY_WORDS && !NEAREST && is_same<Real, float>;
  static constexpr int GROUP = Pixels::GROUP, BEFORE = taps_before<TAPS>;
  static constexpr int BATCH = TAPS <= 2 ? 4 : 1;  // So many rows overlap their loads.

  Pixels pixels;

  DEVICE Gather(const Plane& plane, int channel, double, double) : pixels(plane, channel) {}

  DEVICE bool surrounds(const Point<float>& point) const {
    constexpr int MARGIN = BY_WORDS * Pixels::MARGIN;
    return is_within(point.x.whole - BEFORE - MARGIN,
                     max(pixels.width + 1 - TAPS - 2 * MARGIN, 0)) &
           is_within(point.y.whole - BEFORE, max(pixels.height + 1 - TAPS, 0));
  }

  DEVICE Pixel inside(const Point<float>& point) const {
    const uint32 corner = pixels.offset(point.y.whole - BEFORE, point.x.whole - BEFORE);
    if constexpr (NEAREST) {
      return pixels.read(corner);
    } else {
      float across[TAPS], down[TAPS];
      filter_weights(point.x.fraction, across);
      filter_weights(point.y.fraction, down);
      return blend<GROUP, FINITE>(down, [&](int j) {
        const uint32 row = corner + j * pixels.row_step;
        if constexpr (BY_WORDS) return blend_words(row, across);
        else return blend<GROUP, FINITE>(across, [&](int i) { return pixels.read(row, i); });
      });
    }
  }

  DEVICE Pixel anywhere(const Point<Real>& point, const Pixel& fill) const {
    const Taps cols(point.x, pixels.width);
    Taps rows(point.y, pixels.height);
    constexpr bool FILLS = BORDER == Border::constant;
    if (FILLS && !(cols.touch() && rows.touch())) return fill;
    const auto tap = [&](int j, int i) {
      const Pixel closest = pixels.read(pixels.offset(rows.pixels[0], cols.pixels[i]));
      return !FILLS || (rows.holds(j) && cols.holds(i)) ? closest : fill;
    };
    if constexpr (NEAREST) {
      return tap(0, 0);
    } else {
      // Unrolled, 8 x 8 taps spill. So rows move through the arrays, which need no run-time index.
      Vec<Real, GROUP> lines[TAPS] = {};
#pragma unroll(TAPS < 8 ? TAPS : 1)
      for (int j = 0; j < TAPS; ++j) {
        const auto line = blend<GROUP, FINITE>(cols.weights, [&](int i) { return tap(j, i); });
#pragma unroll
        for (int k = 1; k < TAPS; ++k) lines[k - 1] = lines[k], rows.pixels[k - 1] = rows.pixels[k];
        lines[TAPS - 1] = line;
      }
      return blend<GROUP, FINITE>(rows.weights, [&](int j) { return lines[j]; });
    }
  }

  // The weight of the taps that lie on the image. It is exactly 0 or 1 if none or all do.
  DEVICE Real coverage(const Point<Real>& point) const {
    return Taps(point.x, pixels.width).coverage() * Taps(point.y, pixels.height).coverage();
  }

 private:
  struct Taps {
    int first, size, pixels[TAPS];
    Real weights[TAPS];

    DEVICE Taps(const Place<Real>& place, int size) : first(place.whole - BEFORE), size(size) {
      BorderMap<BORDER>{size}.pixels(first, pixels);
      if constexpr (NEAREST) weights[0] = 1;
      else filter_weights(place.fraction, weights);
    }
    DEVICE bool holds(int i) const { return is_within(first + i, size); }
    DEVICE bool touch() const { return first > -TAPS && first < size; }
    DEVICE Real coverage() const {
      Real outside = 0;
#pragma unroll
      for (int i = 0; i < TAPS; ++i) outside += holds(i) ? 0 : weights[i];
      return touch() ? 1 - outside : 0;
    }
  };

  DEVICE Pixel blend_words(uint32 first, const float (&weights)[TAPS]) const {
    float raised[TAPS][3];
    pixels.read_raised(first, raised);
    Pixel total;
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      // The weights sum to 1, so differences from one tap serve, and those need no lowering.
      const float base = raised[BEFORE][c];
      total[c] = base - UNIT_FLOAT;
#pragma unroll
      for (int i = 0; i < TAPS; ++i) {
        if (i != BEFORE) total[c] = fma(weights[i], raised[i][c] - base, total[c]);
      }
    }
    return total;
  }
};

// A filter of resize, widened on each axis. It sums RUN columns down at a time.
template <class Pixels_, Interpolation INTERPOLATION, class Sum, Border BORDER_>
struct WideGather {
  using Pixels = Pixels_;
  using Pixel = typename Pixels::Pixel;
  using Real = typename Pixels::Real;
  static constexpr Border BORDER = BORDER_;
  static constexpr bool NEAREST = false, WIDENS = true, FINITE = Pixels::FINITE;
  static constexpr int GROUP = Pixels::GROUP, BATCH = 1, RUN = 4, KEPT_TAPS = 128 / sizeof(Sum);

  Pixels pixels;
  Sum steps[2];
  int radii[2];

  DEVICE WideGather(const Plane& plane, int channel, double x_step, double y_step)
      : pixels(plane, channel), steps{Sum(x_step), Sum(y_step)} {
#pragma unroll
    for (int i = 0; i < 2; ++i) radii[i] = -int(floor(-filter_reach<INTERPOLATION>(steps[i])));
  }

  DEVICE bool surrounds(const Point<float>& point) const {
    const int x = point.x.whole, y = point.y.whole, last_run = RUN - 2;
    return x + 1 - radii[0] >= Pixels::MARGIN && y + 1 >= radii[1] &&
           x + radii[0] + last_run + Pixels::MARGIN < pixels.width && y + radii[1] < pixels.height;
  }

  DEVICE Pixel inside(const Point<float>& point) const {
    return filtered<4>(point, [&](int left) {
      return [&, left](int row, Sum (&run)[RUN][GROUP]) {
        const uint32 offset = pixels.offset(row, left);
        if constexpr (Pixels::BY_WORDS && is_same<Sum, float>) {
          pixels.read_raised(offset, run);
#pragma unroll
          for (int i = 0; i < RUN * GROUP; ++i) run[i / GROUP][i % GROUP] -= UNIT_FLOAT;
        } else {
#pragma unroll
          for (int i = 0; i < RUN; ++i) copy(pixels.read(offset, i), run[i]);
        }
      };
    });
  }

  DEVICE Pixel anywhere(const Point<Real>& point, const Pixel& fill) const {
    constexpr bool FILLS = BORDER == Border::constant;
    if (FILLS && !(touches(point.x, 0, pixels.width) && touches(point.y, 1, pixels.height))) {
      return fill;
    }
    return filtered<1>(point, [&](int left) {
      Vec<int, RUN> columns;
      BorderMap<BORDER>{pixels.width}.pixels(left, columns.items);
      return [&, left, columns](int row, Sum (&run)[RUN][GROUP]) {
        int mapped[1];
        BorderMap<BORDER>{pixels.height}.pixels(row, mapped);
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
          Pixel pixel = pixels.read(pixels.offset(mapped[0], columns[i]));
          const bool is_shown = is_within(row, pixels.height) && is_within(left + i, pixels.width);
          if (FILLS && !is_shown) pixel = fill;
          copy(pixel, run[i]);
        }
      };
    });
  }

  DEVICE Real coverage(const Point<Real>& point) const {
    return Real(coverage(point.x, 0, pixels.width) * coverage(point.y, 1, pixels.height));
  }

 private:
  using Axis = Footprint<INTERPOLATION, true, Sum, Sum>;

  static DEVICE void copy(const Pixel& pixel, Sum (&to)[GROUP]) {
#pragma unroll
    for (int c = 0; c < GROUP; ++c) to[c] = pixel[c];
  }

  static DEVICE Sum* shared_weights() {
    __shared__ Sum table[KEPT_TAPS * TILE_THREADS];
    return table;
  }

  DEVICE Axis footprint(const Place<Real>& at, int axis) const {
    const int first = at.whole + 1 - radii[axis];
    return Axis::of(first, first + 2 * radii[axis], at.whole, -at.fraction, steps[axis]);
  }

  DEVICE bool touches(const Place<Real>& at, int axis, int size) const {
    return at.whole + radii[axis] >= 0 && at.whole + 1 - radii[axis] < size;
  }

  DEVICE Sum coverage(const Place<Real>& at, int axis, int size) const {
    const Axis all = footprint(at, axis);
    Axis shown = all;
    shown.first = max(all.first, 0), shown.stop = min(all.stop, size);
    const auto weight = [&](int pixel) { return all.weight(pixel); };
    return shown.total(weight) / all.total(weight);
  }

  // reader(left) gives a function that reads RUN pixels of any row, from column `left` on.
  template <int UNROLL, class Reader>
  DEVICE Pixel filtered(const Point<Real>& point, Reader reader) const {
    const Axis across = footprint(point.x, 0);
    Weights<Axis, KEPT_TAPS, TILE_THREADS> down;
    down.build(footprint(point.y, 1), shared_weights());
    Sum totals[GROUP] = {}, all_weights = 0;
#pragma unroll 1
    for (int left = across.first; left < across.stop; left += RUN) {
      const auto read = reader(left);
      Sum sums[RUN][GROUP] = {};
      down.template for_each<UNROLL>(down.first, down.stop, [&](int row, Sum weight) {
        Sum run[RUN][GROUP];
        read(row, run);
        if (!FINITE && weight == 0) return;
#pragma unroll
        for (int i = 0; i < RUN * GROUP; ++i) {
          sums[i / GROUP][i % GROUP] =
              fma(weight, run[i / GROUP][i % GROUP], sums[i / GROUP][i % GROUP]);
        }
      });
#pragma unroll
      for (int i = 0; i < RUN; ++i) {
        const Sum weight = across.weight(left + i);
        all_weights += weight;
#pragma unroll
        for (int c = 0; c < GROUP; ++c) {
          if (FINITE || weight != 0) totals[c] = fma(weight, sums[i][c], totals[c]);
        }
      }
    }
    const Sum inverse = down.inverse / all_weights;
    Pixel pixel;
#pragma unroll
    for (int c = 0; c < GROUP; ++c) pixel[c] = Real(totals[c] * inverse);
    return pixel;
  }
};
