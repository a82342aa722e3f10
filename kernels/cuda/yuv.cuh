// Where chroma samples lie in a picture, and the conversion to RGB.
#include "basics.cuh"

enum class Standard { bt601, bt709 };

FUSED_FORMULA(yuv) template <Standard STANDARD, bool FULL_RANGE, class Real>
Vec<Real, 3> to_rgb(Real y, Real u, Real v);
FORMULA(yuv) double sample_centre(double position, double scale, double shift, double size);
FORMULA(yuv) template <class Real> Real sample_coordinate(Real coordinate, Real scale, Real shift);

// megarray.formulas.yuv.chroma_map, for one axis.
struct ChromaMap {
  float scale, shift;
};
