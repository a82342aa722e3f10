// Where the outputs of resize lie in their image.
#include "images.cuh"

FORMULA(resampling)
Vec<double, 2> letterbox(double length, double other_length, double outputs, double other_outputs);
FORMULA(resampling) double centre(double start, double length, double shown, double output);
FORMULA(resampling.is_inside) bool is_on_image(double position, double size);
FORMULA(resampling.nearest) double pixel_under(double position, double size);

// A box without area stands for the whole image.
struct Box {
  double left, top, right, bottom;
};

// `shown` outputs, from `first` on, divide [start, start + length) of an axis of `size` pixels.
struct BoxAxis {
  double start, length, size, first, shown;

  // The centre of `output`, or of the closest output in the box.
  DEVICE double position(int output) const {
    return centre(start, length, shown, fmin(fmax(output - first, 0.0), shown - 1));
  }

  DEVICE bool shows(int output, double position) const {
    return output >= first && output < first + shown && is_on_image(position, size);
  }
};

template <int N>
struct Boxes {
  using Entry = Box;
  Inline<Box, N> boxes;
  int height, width;  // These are the result's.
  int is_letterboxed, unused;

  // The axes down and across of output k.
  DEVICE void axes(const Box* table, uint32 k, const Plane& image, BoxAxis (&found)[2]) const {
    Box box = boxes.at(table, k);
    if (box.left == box.right) box = {0, 0, double(image.width), double(image.height)};
    found[0] = {box.top, box.bottom - box.top, double(image.height), 0, double(height)};
    found[1] = {box.left, box.right - box.left, double(image.width), 0, double(width)};
    if (!is_letterboxed) return;
    const auto down = letterbox(found[0].length, found[1].length, height, width);
    const auto across = letterbox(found[1].length, found[0].length, width, height);
    found[0].first = down[0], found[0].shown = down[1];
    found[1].first = across[0], found[1].shown = across[1];
  }
};
