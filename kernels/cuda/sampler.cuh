// The samplers, which read a picture at real coordinates through a gather for each plane.
//
// A Spot is what anywhere() needs to know of a pixel. It comes from a walk's point where a sampler
// `accepts` that, and otherwise from float64 coordinates.
#include "gathers.cuh"
#include "yuv.cuh"

FORMULA(borders) template <Border BORDER> double folded(double coordinate, double size);

// What the host knows of a warp besides its images, its coordinates and its result.
struct Warp {
  Divisor groups, tiles_across, tiles_down;
  int thread_rows, shares_placement;
  int outputs, block_outputs;  // Outputs that share their placement can share a block's walk.
  ChromaMap chroma_y, chroma_x;
};

// The point at finite coordinates, or one that reads the same pixels.
template <class Gather>
DEVICE Point<typename Gather::Real> point_at(const Gather& gather, double x, double y) {
  const auto place = [](double at, int size) -> Place<typename Gather::Real> {
    using Map = BorderMap<Gather::BORDER>;
    double base = base_position<Gather::NEAREST ? 1 : 2>(at);
    const typename Gather::Real fraction = at - base;
    if (!is_below<30>(base)) base = Map::nearby(base, Map{size}.period());
    // A widened filter reaches further out than nearby() allows for.
    return {!Map::PERIODIC && at < -Map::FAR ? -Map::FAR : int(base), fraction};
  };
  return {place(x, gather.pixels.width), place(y, gather.pixels.height)};
}

template <class Gather>
struct Sampler {
  using Pixel = typename Gather::Pixel;
  using Spot = Point<typename Gather::Real>;
  static constexpr bool NEAREST = Gather::NEAREST, WIDENS = Gather::WIDENS;
  static constexpr bool TAKES_POINTS = NEAREST || is_same<typename Gather::Real, float>;
  static constexpr int BATCH = Gather::BATCH;
  Gather gather;

  template <class Planes>
  DEVICE Sampler(Planes plane, int channel, double x_step, double y_step, const Warp&)
      : gather(plane(0), channel, x_step, y_step) {}

  DEVICE bool surrounds(const Point<float>& point) const { return gather.surrounds(point); }
  DEVICE Pixel inside(const Point<float>& point) const { return gather.inside(point); }
  DEVICE bool accepts(const Point<float>&) const { return true; }
  DEVICE Spot spot(const Point<float>& at) const {
    return {{at.x.whole, at.x.fraction}, {at.y.whole, at.y.fraction}};
  }
  DEVICE Spot spot(double x, double y) const { return point_at(gather, x, y); }
  DEVICE Pixel anywhere(const Spot& at, const Pixel& fill) const {
    return gather.anywhere(at, fill);
  }
};

// Under a constant BORDER the gathers replicate, and the colours are blended with the fill.
// A HALVED plane has another period, so its gather replicates too, and the border acts beforehand.
template <class Luma, class Chroma, Border BORDER, bool HALVED, Standard STANDARD, bool FULL_RANGE>
struct YuvSampler {
  using Real = typename Luma::Real;
  using Pixel = Vec<Real, 3>;
  struct Spot {
    Point<Real> luma, chroma;
  };
  static constexpr bool NEAREST = Luma::NEAREST, WIDENS = Luma::WIDENS;
  static constexpr bool FOLDS = HALVED && BorderMap<BORDER>::PERIODIC;
  // A halved plane has ties of its own, which a walk does not look out for.
  static constexpr bool TAKES_POINTS = is_same<Real, float> && !(NEAREST && HALVED);
  static constexpr int BATCH = Luma::BATCH > 1 ? 2 : 1;
  ChromaMap x_map, y_map;
  Luma y;
  Chroma u, v;

  template <class Planes>
  DEVICE YuvSampler(Planes plane, int, double x_step, double y_step, const Warp& s)
      : x_map(s.chroma_x),
        y_map(s.chroma_y),
        y(plane(0), 0, x_step, y_step),
        u(plane(1), 0, fmax(x_map.scale * x_step, 1.0), fmax(y_map.scale * y_step, 1.0)),
        v(u) {
    v.pixels.data = typename Chroma::Pixels(plane(2), 0).data;  // All its steps are those of u.
  }

  DEVICE bool surrounds(const Point<float>& point) const {
    return y.surrounds(point) & u.surrounds(spot(point).chroma);
  }

  DEVICE Pixel inside(const Point<float>& point) const {
    const Point<float> own = spot(point).chroma;
    return to_rgb<STANDARD, FULL_RANGE>(y.inside(point)[0], u.inside(own)[0], v.inside(own)[0]);
  }

  DEVICE bool accepts(const Point<float>& point) const {
    return !FOLDS || (is_within(point.x.whole, y.pixels.width - 1) &&
                      is_within(point.y.whole, y.pixels.height - 1));
  }

  DEVICE Spot spot(const Point<float>& point) const {
    const auto halve = [](const Place<float>& at, const ChromaMap& map) -> Place<float> {
      const int is_halved = map.scale < 1;
      const float rest = at.fraction + (at.whole & is_halved ? 1.0f : 0.0f);
      const float own = sample_coordinate(rest, map.scale, map.shift);  // It lies in (-1, 1].
      return {(at.whole >> is_halved) - (own < 0), own < 0 ? own + 1 : own};
    };
    if constexpr (HALVED) return {point, {halve(point.x, x_map), halve(point.y, y_map)}};
    else return {point, point};
  }

  DEVICE Spot spot(double x, double y) const {
    const auto halve = [](double at, const ChromaMap& map, int size) {
      if constexpr (FOLDS) {
        const int period = BorderMap<BORDER>{size}.period();
        at = folded<BORDER>(fmod(at, double(period)), size);
      }
      return sample_coordinate<double>(at, map.scale, map.shift);
    };
    const Point<Real> luma = point_at(this->y, x, y);
    const int width = this->y.pixels.width, height = this->y.pixels.height;
    return {luma, HALVED ? point_at(u, halve(x, x_map, width), halve(y, y_map, height)) : luma};
  }

  DEVICE Pixel anywhere(const Spot& at, const Pixel& fill) const {
    const Real shown = BORDER == Border::constant ? y.coverage(at.luma) : 1;
    if (shown == 0) return fill;
    Pixel pixel = to_rgb<STANDARD, FULL_RANGE>(
        y.anywhere(at.luma, {})[0], u.anywhere(at.chroma, {})[0], v.anywhere(at.chroma, {})[0]);
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      if (BORDER == Border::constant) pixel[c] = fma(shown, pixel[c], (1 - shown) * fill[c]);
    }
    return pixel;
  }
};
