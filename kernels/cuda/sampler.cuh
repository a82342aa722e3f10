// Reading an image at real coordinates, GROUP channels at a time.
#include "filters.cuh"
#include "rules.cuh"

// The taps of a filter on one axis, for a base position that fits an int.
template <class Real, int TAPS, Border BORDER>
struct Taps {
  static constexpr bool FILLS = BORDER == Border::constant;
  int first, size, pixels[TAPS];
  Real weights[TAPS];

  DEVICE Taps(double base, double fraction, int size)
      : first(int(base) - taps_before<TAPS>), size(size) {
    BorderMap<BORDER>{size}.pixels(first, pixels);
    if constexpr (TAPS > 1) filter_weights(Real(fraction), weights);
  }
  DEVICE bool reads(int i) const { return !FILLS || uint32(first + i) < uint32(size); }
  DEVICE bool reads_any() const { return !FILLS || (first > -TAPS && first < size); }
};

// PACKED says that pixels are GROUP elements apart.
template <class In, class Real, int TAPS, Border BORDER, int GROUP, bool PACKED>
struct Sampler {
  using Pixel = Vec<Real, GROUP>;
  using Map = BorderMap<BORDER>;
  static constexpr bool FINITE = !is_float<In>;
  static constexpr int BEFORE = taps_before<TAPS>;
  // Rows of 8-bit RGB taps are read as aligned words, which reach into two more pixels each way.
  static constexpr bool BY_WORDS = PACKED && GROUP == 3 && is_same<In, uint8>;
  static constexpr int MARGIN = BY_WORDS ? 2 : 0;

  const In* pixels;
  int height, width, pixel_step;

  // Whether inside() may be used at these coordinates, or a rounding error past them.
  DEVICE bool surrounds(double x, double y) const {
    return x >= BEFORE + MARGIN + 1 && x < width - (TAPS - BEFORE + MARGIN) && y >= BEFORE + 1 &&
           y < height - (TAPS - BEFORE);
  }

  // The value at coordinates that have 32 bits behind the point.
  DEVICE Pixel inside(int64 x, int64 y) const {
    float across[TAPS], down[TAPS];
    filter_weights(fraction(x), across);
    filter_weights(fraction(y), down);
    const uint32 corner = (int(y >> 32) - BEFORE) * width + int(x >> 32) - BEFORE;
    return blend<GROUP, FINITE>(down, [&](int j) {
      if constexpr (BY_WORDS) {
        return blend_words(corner + j * width, across);
      } else {
        const In* row = address(corner + j * width);
        return blend<GROUP, FINITE>(across, [&](int i) { return read(row + i * step()); });
      }
    });
  }

  // The value at any coordinates.
  DEVICE Pixel anywhere(double x, double y, const Pixel& fill) const {
    double column = floor(TAPS == 1 ? x + 0.5 : x), row = floor(TAPS == 1 ? y + 0.5 : y);
    x -= column, y -= row;
    if (!(fabs(column) < Map::FAR && fabs(row) < Map::FAR)) {
      if (!isfinite(column) || !isfinite(row)) return fill;
      column = Map::nearby(column, Map{width}.period()),
      row = Map::nearby(row, Map{height}.period());
    }
    const Taps<Real, TAPS, BORDER> cols(column, x, width), rows(row, y, height);
    if (!cols.reads_any() || !rows.reads_any()) return fill;
    const auto tap = [&](int j, int i) {
      const Pixel closest = read(address(rows.pixels[j] * width + cols.pixels[i]));
      return rows.reads(j) && cols.reads(i) ? closest : fill;
    };
    if constexpr (TAPS == 1) {
      return tap(0, 0);
    } else {
      return blend<GROUP, FINITE>(rows.weights, [&](int j) {
        return blend<GROUP, FINITE>(cols.weights, [&](int i) { return tap(j, i); });
      });
    }
  }

 private:
  static DEVICE float fraction(int64 coordinate) {
    return __int_as_float(0x3F800000 + (uint32(coordinate) >> 9)) - 1;
  }

  DEVICE uint32 step() const { return PACKED ? GROUP : pixel_step; }
  DEVICE const In* address(uint32 pixel) const { return pixels + uint64(pixel) * step(); }
  static DEVICE Pixel read(const In* at) { return load_as<Real, GROUP>(at); }

  // Blends a row of RGB bytes, with half the loads or fewer.
  DEVICE Pixel blend_words(uint32 first, const float (&weights)[TAPS]) const {
    constexpr int WORDS = (3 * TAPS + 3) / 4;
    const uint32 skew = reinterpret_cast<uint64>(pixels) % 4, start = 3 * first + skew;
    const uint32* aligned = pinned(reinterpret_cast<const uint32*>(pixels - skew)) + start / 4;
    uint32 words[WORDS];
#pragma unroll
    for (int w = 0; w < WORDS; ++w)
      words[w] = __funnelshift_r(aligned[w], aligned[w + 1], 8 * start);
    const auto raised = [&](int byte) { return raised_byte(words[byte / 4], byte % 4); };
    Pixel total;
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      // The weights sum to 1, so differences from one tap serve, and those need no lowering.
      const float base = raised(3 * BEFORE + c);
      total[c] = base - UNIT_FLOAT;
#pragma unroll
      for (int i = 0; i < TAPS; ++i) {
        if (i != BEFORE) total[c] = fma(weights[i], raised(3 * i + c) - base, total[c]);
      }
    }
    return total;
  }
};
