// The coordinate sources of the warps. A Walk takes one thread down its column of outputs.
//
// Most GPUs are very slow at float64, so a walk uses it once and then steps in fixed point, with
// 32 bits behind the point. Where that cannot vouch for a pixel, exact() is the float64 formula.
#include "boxes.cuh"

FORMULA(interpolation) double source_coordinate(const double row[3], double x, double y);
FORMULA(interpolation) Vec<double, 2> projected(double x, double y, double w);
FORMULA(interpolation) template <int TAPS in {1, 2}, class Real>
Real base_position(Real coordinate);

// A coordinate as the base position of a filter, and what lies beyond that.
template <class Real>
struct Place {
  int whole;
  Real fraction;
};

template <class Real>
struct Point {
  Place<Real> x, y;
};

// The outputs of one thread: a column of output k, from row `top` to row `top + last`.
struct Column {
  uint32 k;
  int x, top, last;
};

// Whether the magnitude is below 2^POWER, which NaN's is not. This takes no float64 instruction.
template <int POWER> DEVICE bool is_below(double x) {
  return (bits_as<uint64>(x) >> 52 & 0x7FF) < 1023 + POWER;
}

// Whether x is a whole number of 2^-24.
DEVICE bool is_coarse(double x) {
  const uint64 bits = bits_as<uint64>(x) << 1;
  const int finer = 1023 + 52 - 24 - int(bits >> 53);  // So many of its last places must be 0.
  return bits == 0 || finer <= 0 || (finer <= 52 && bits << (63 - finer) == 0);
}

DEVICE int64 fixed_point(double value) { return __double2ll_rn(value * 0x1p32); }

// One coordinate down a column, in fixed point. It lies within `margin` of the exact one.
template <bool NEAREST>
struct Line {
  static constexpr uint32 ROUND_OFF = 256;  // It bounds float64's for terms below 2^23, and ours.
  int64 start, step;
  uint32 margin;

  // The offset rounds to a pixel, or else to the 23 bits of a fraction that are used.
  static DEVICE Line of(double start, double step, uint32 margin) {
    return {fixed_point(start) + (NEAREST ? 1LL << 31 : 1 << 8), fixed_point(step), margin};
  }

  // Whether the place is certain. It is not where the margin holds a tie between two pixels.
  DEVICE bool find(int row, int64 bend, Place<float>& place) const {
    const int64 at = start + int64(uint32(row)) * step + bend;
    place = {int(at >> 32), __int_as_float(0x3F800000 + (uint32(at) >> 9)) - 1};
    return !NEAREST || uint32(at) + margin >= 2 * margin;
  }
};

template <int ROWS>
struct Matrix {
  double rows[ROWS][3];

  DEVICE double times(int own, const Column& column, int row) const {
    return source_coordinate(rows[own], column.x, column.top + row);
  }
};

template <bool NEAREST>
struct AffineWalk {
  static constexpr bool IS_STRAIGHT = true;  // The ends of a stretch bound all of it.
  Matrix<2> m;
  Column column;
  Line<NEAREST> lines[2];
  bool is_near = true;

  DEVICE AffineWalk(const Matrix<2>& matrix, const Column& column) : m(matrix), column(column) {
    const double x = column.x, y = column.top;
#pragma unroll
    for (int axis = 0; axis < 2; ++axis) {
      const auto& row = m.rows[axis];
      const bool fits = is_below<22>(row[0] * x) && is_below<22>(row[1] * y) &&
                        is_below<22>(row[2]) && is_below<18>(row[1]);
      double start = fits ? source_coordinate(row, x, y) : 0;
      // Resizing meets many ties. They are no doubt where nothing is rounded, or nothing moves.
      bool is_exact = is_coarse(row[0]) && is_coarse(row[1]) && is_coarse(row[2]);
      if (NEAREST && !is_exact && row[1] == 0) start = base_position<1>(start), is_exact = true;
      lines[axis] = Line<NEAREST>::of(start, fits ? row[1] : 0, !is_exact * lines->ROUND_OFF);
      is_near = is_near && fits;
    }
  }

  DEVICE Vec<double, 2> exact(int row) const {
    return {{m.times(0, column, row), m.times(1, column, row)}};
  }

  // Whether the point could be found without exact().
  DEVICE bool find(int row, Point<float>& point) const {
    return lines[0].find(row, 0, point.x) & lines[1].find(row, 0, point.y) & is_near;
  }

  // How many times antialiasing widens the filter on an axis. The host has checked finite ones.
  DEVICE double filter_step(int axis) const {
    const auto& row = m.rows[axis];
    const double step = sqrt(fma(row[0], row[0], row[1] * row[1]));
    return step > 1 && is_below<13>(step) ? step : 1;
  }
};

// With g the slope of a coordinate and h that of log W, row j lies g j / (1 + h j) from row 0.
// That is a line less a small bend, g h j^2 / (1 + h j), for which float32 is enough.
template <bool NEAREST>
struct PerspectiveWalk {
  static constexpr bool IS_STRAIGHT = false;
  Matrix<3> m;
  Column column;
  Line<NEAREST> lines[2];
  float h, bends[2];
  bool is_near;

  DEVICE PerspectiveWalk(const Matrix<3>& matrix, const Column& column)
      : m(matrix), column(column) {
    const double x = column.x, y = column.top, bottom = column.top + column.last;
    const double inverse = 1 / source_coordinate(m.rows[2], x, y), slope = m.rows[2][1] * inverse;
    const auto terms = [&](const double (&row)[3]) {
      return fma(fabs(row[0]), x, fma(fabs(row[1]), bottom, fabs(row[2]))) * inverse;
    };
    is_near = is_below<500>(inverse) && !is_below<-500>(inverse) && is_below<5>(terms(m.rows[2]));
    h = is_near && is_below<0>(slope) ? float(slope) : 1;
    const float turn = fabs(h) * max(column.last, 1);
    is_near = is_near && turn < 0.25f;
#pragma unroll
    for (int axis = 0; axis < 2; ++axis) {
      const double start = source_coordinate(m.rows[axis], x, y) * inverse;
      const double step = fma(-slope, start, m.rows[axis][1] * inverse);
      is_near = is_near && is_below<18>(terms(m.rows[axis])) && is_below<18>(step);
      const float g = is_near ? float(step) : 0, most = fabs(g) * column.last * turn * 1.34f;
      is_near = is_near && most < 64;
      bends[axis] = is_near ? -g * 0x1p24f : 0;
      // The bend is right to 2^-20 of itself, and is rounded to 2^-24.
      const uint32 margin = 3 * lines->ROUND_OFF + uint32(is_near ? most * 0x1p12f : 0);
      lines[axis] = Line<NEAREST>::of(is_near ? start : 0, is_near ? step : 0, margin);
    }
  }

  DEVICE Vec<double, 2> exact(int row) const {
    return projected(m.times(0, column, row), m.times(1, column, row), m.times(2, column, row));
  }

  DEVICE bool find(int row, Point<float>& point) const {
    const float j = cast<float>(int16(row)), share = __fdividef(h * j * j, fma(h, j, 1.0f));
    const auto bend = [&](int axis) { return int64(__float2int_rz(bends[axis] * share)) * 256; };
    return lines[0].find(row, bend(0), point.x) & lines[1].find(row, bend(1), point.y) & is_near;
  }
};

template <int ROWS, int N>
struct Matrices {
  using Entry = Matrix<ROWS>;
  Inline<Entry, N> matrices;

  template <bool NEAREST>
  DEVICE auto walk(const Entry* table, const Entry*, const Column& column, const Plane&) const {
    using Walk = Either<ROWS == 2, AffineWalk<NEAREST>, PerspectiveWalk<NEAREST>>;
    return Walk(matrices.at(table, column.k), column);
  }
};

template <bool NEAREST, class T, bool SPLIT>
struct MapWalk {
  static constexpr bool IS_STRAIGHT = false;
  const T *xs, *ys;
  int width, last;

  DEVICE Vec<T, 2> read(int row) const {
    const uint32 pixel = min(row, last) * width;
    if constexpr (SPLIT) return {{xs[pixel], ys[pixel]}};
    else return load<2>(xs + 2ULL * pixel);
  }

  DEVICE Vec<double, 2> exact(int row) const {
    const auto given = read(row);
    return {{given[0], given[1]}};
  }

  DEVICE bool find(int row, Point<float>& point) const {
    const auto given = read(row);
    const bool is_near = fabs(given[0]) < T(1 << 22) && fabs(given[1]) < T(1 << 22);
    point.x = place(is_near ? given[0] : 0), point.y = place(is_near ? given[1] : 0);
    return is_near;
  }

 private:
  static DEVICE Place<float> place(T at) {
    if constexpr (is_same<T, double>) {
      const double base = base_position<NEAREST ? 1 : 2>(at);
      return {int(base), float(at - base)};
    } else {
      // In float32 a half cannot be added without rounding, but the fraction can be compared.
      const float base = base_position<2>(at), fraction = at - base;
      const int whole = bits_as<int>(base + UNIT_FLOAT) - UNIT_FLOAT_BITS;
      return {whole + (NEAREST && fraction >= 0.5f), fraction};
    }
  }
};

// One table of (x, y), or if SPLIT one of each.
template <class T, bool SPLIT>
struct Maps {
  using Entry = T;
  int height, width;

  template <bool NEAREST>
  DEVICE auto walk(const T* xs, const T* ys, const Column& column, const Plane&) const {
    const int64 first = (int64(column.k) * height + column.top) * width + column.x;
    return MapWalk<NEAREST, T, SPLIT>{pinned(xs + first * (SPLIT ? 1 : 2)),
                                      SPLIT ? pinned(ys + first) : ys, width,
                                      height - 1 - column.top};
  }
};

// The pixels of a nearest resize, or -1 outside. Each lane finds one row for its whole warp.
struct BoxWalk {
  static constexpr bool IS_STRAIGHT = false;
  int x, lane_y;

  DEVICE Vec<double, 2> exact(int) const { return {}; }

  DEVICE bool find(int row, Point<float>& point) const {
    point = {{x, 0}, {int(__shfl_sync(ALL_LANES, uint32(lane_y), row)), 0}};
    return true;
  }
};

template <int N>
struct BoxPixels : Boxes<N> {
  template <bool NEAREST>
  DEVICE BoxWalk walk(const Box* table, const Box*, const Column& column,
                      const Plane& image) const {
    BoxAxis axes[2];
    this->axes(table, column.k, image, axes);
    const auto pixel = [](const BoxAxis& axis, int output) {
      const double position = axis.position(output);
      return axis.shows(output, position) ? int(pixel_under(position, axis.size)) : -1;
    };
    return {pixel(axes[1], column.x), pixel(axes[0], column.top + threadIdx.x % WARP_LANES)};
  }
};
