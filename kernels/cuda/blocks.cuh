// The B x B blocks of a DCT. Neighbouring lanes take neighbouring blocks, so rows of pixels and
// planes of coefficients both coalesce.
#include "basics.cuh"

struct Blocks {
  Divisor across, down, channels;
  int coefficients;  // One image has so many, over all its channels.
  uint32 count;
};

// Where a thread's block is. PACK coefficients lie side by side: 4 in NCHW4, and else 1.
template <int B, int PACK>
struct Block {
  int channel;
  uint32 row_step, plane_step;
  int64 first_pixel, first_coefficient;

  DEVICE Block(const Blocks& s, uint32 number) {
    const int x = s.across.pop(number);
    row_step = s.across.size * B;
    first_pixel = int64(number) * (row_step * B) + x * B;
    const int y = s.down.pop(number);
    channel = s.channels.pop(number);
    plane_step = s.down.size * s.across.size;
    first_coefficient =
        int64(number) * (s.coefficients * plane_step) + (y * s.across.size + x) * PACK;
  }
};
