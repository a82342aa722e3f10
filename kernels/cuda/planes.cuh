// The pixel sources of resize. Each says which PLANES are summed, through rows(), and how their
// results make a pixel. Planes on one of the GRIDS have the same footprints.
#include "images.cuh"
#include "yuv.cuh"

FORMULA(resampling) template <class Real>
Real straight(Real colour, Real opacity, Real transparent_below);

// The channels of a group are read together. With ALPHA the last that is read is the opacity.
template <class Rows_, bool ALPHA>
struct Interleaved {
  using Rows = Rows_;
  static constexpr int PLANES = 1, GRIDS = 1;

  template <class Planes> static DEVICE Rows rows(Planes plane, int, int channel, int channels) {
    return Rows(plane(0), channel, ALPHA && Rows::IS_GATHERED ? channels - 1 - channel : 0);
  }

  template <int GROUP, class Real>
  static DEVICE Vec<Real, GROUP> pixel(const Real (&values)[Rows::N], int colours,
                                       float transparent_below) {
    Vec<Real, GROUP> found;
#pragma unroll
    for (int c = 0; c < GROUP; ++c) {
      const Real opacity = values[Rows::N - 1];
      if constexpr (!ALPHA) found[c] = values[c];
      else if (c < colours) found[c] = straight<Real>(values[c], opacity, transparent_below);
      else found[c] = opacity;
    }
    return found;
  }
};

template <class Rows_, int PLANES_>
struct Planar {
  using Rows = Rows_;
  static constexpr int PLANES = PLANES_, GRIDS = 1;

  template <class Planes> static DEVICE Rows rows(Planes plane, int number, int channel, int) {
    return Rows(plane(0), channel + number, 0);
  }

  template <int GROUP, class Real>
  static DEVICE Vec<Real, GROUP> pixel(const Real (&values)[PLANES], int, float) {
    Vec<Real, GROUP> found;
#pragma unroll
    for (int c = 0; c < GROUP; ++c) found[c] = values[c];
    return found;
  }
};

template <class Rows_, Standard STANDARD, bool FULL_RANGE>
struct YuvPlanes {
  using Rows = Rows_;
  static constexpr int PLANES = 3, GRIDS = 2;

  // Where v follows each u, as in NV12, the rows of u are read with it.
  template <class Planes> static DEVICE Rows rows(Planes plane, int number, int, int) {
    const bool is_paired =
        number == 1 && plane(1).pixel_step > 1 && plane(2).data == plane(1).data + 1;
    return Rows(plane(number), 0, is_paired);
  }

  template <int GROUP, class Real>
  static DEVICE Vec<Real, 3> pixel(const Real (&values)[3], int, float) {
    return to_rgb<STANDARD, FULL_RANGE>(values[0], values[1], values[2]);
  }
};
