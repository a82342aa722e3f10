// Where the images of a resampling kernel lie, and how their pixels are read.
#include "basics.cuh"

template <bool FIRST, class A, class B> struct Choice { using Type = A; };
template <class A, class B> struct Choice<false, A, B> { using Type = B; };
template <bool FIRST, class A, class B> using Either = typename Choice<FIRST, A, B>::Type;

// The unsigned type of an element of up to 4 bytes.
template <class T>
using Bits = Either<sizeof(T) == 1, uint8, Either<sizeof(T) == 2, uint16, uint32>>;

// Up to N entries that travel with the launch. Any more are in a table on the device.
template <class Entry_, int N>
struct Inline {
  using Entry = Entry_;
  Entry entries[N];

  DEVICE Entry at(const Entry* table, uint32 index) const {
    Entry entry = entries[N == 1 || table ? 0 : index];
    if (table) entry = table[index];
    return entry;
  }
};

// An image, or the y, u or v of one. Steps count elements, and no offset passes 31 bits.
struct Plane {
  const char* data;
  int height, width, row_step, pixel_step, channel_step;
};

// Output k reads image k of one array, or its only image.
template <int PLANES>
struct Batch {
  struct {
    Plane first;
    int64 image_bytes;
  } planes[PLANES];

  DEVICE Plane plane(const Plane*, uint32 k, int number) const {
    Plane found = planes[PLANES > 1 ? number : 0].first;
    found.data += k * planes[PLANES > 1 ? number : 0].image_bytes;
    return found;
  }
};

// Each output lists its planes.
template <int PLANES, int N>
struct Listed {
  Inline<Plane, N> planes;

  DEVICE Plane plane(const Plane* table, uint32 k, int number) const {
    return planes.at(table, k * PLANES + number);
  }
};

// A thread's channels are the whole of a pixel, a part of it, or each in a plane.
enum class Channels { packed, spaced, planar };

// GROUP channels of an image, as Real.
template <class In, class Real_, int GROUP_, Channels CHANNELS>
struct Pixels {
  using Real = Real_;
  using Pixel = Vec<Real, GROUP_>;
  static constexpr int GROUP = GROUP_;
  static constexpr bool FINITE = !is_float<In>;
  // Runs of 8-bit RGB are read as aligned words, which reach into MARGIN more pixels each way.
  static constexpr bool BY_WORDS = CHANNELS == Channels::packed && GROUP == 3 && is_same<In, uint8>;
  static constexpr int MARGIN = BY_WORDS ? 2 : 0;

  const In* data;
  int height, width, row_step, pixel_step, channel_step;

  DEVICE Pixels(const Plane& plane, int channel)
      : data(pinned(reinterpret_cast<const In*>(plane.data) + channel * plane.channel_step)),
        height(plane.height),
        width(plane.width),
        row_step(plane.row_step),
        pixel_step(CHANNELS == Channels::packed   ? GROUP
                   : CHANNELS == Channels::planar ? 1
                                                  : plane.pixel_step),
        channel_step(plane.channel_step) {}

  DEVICE uint32 offset(int row, int column) const { return row * row_step + column * pixel_step; }

  // The pixel that lies `further` to the right of the one at `offset`.
  DEVICE Pixel read(uint32 offset, int further = 0) const {
    if constexpr (CHANNELS == Channels::planar) {
      Pixel pixel;
#pragma unroll
      for (int c = 0; c < GROUP; ++c) {
        pixel[c] = cast<Real>((data + (offset + c * channel_step))[further]);
      }
      return pixel;
    } else {
      return load_as<Real, GROUP>(data + offset + further * pixel_step);
    }
  }

  // N pixels of bytes in a row, each plus UNIT_FLOAT, with half the loads or fewer.
  template <int N> DEVICE void read_raised(uint32 offset, float (&bytes)[N][3]) const {
    constexpr int WORDS = (3 * N + 3) / 4;
    const uint32 skew = reinterpret_cast<uint64>(data) % 4, start = offset + skew;
    const uint32* aligned = pinned(reinterpret_cast<const uint32*>(data - skew)) + start / 4;
#pragma unroll
    for (int w = 0; w < WORDS; ++w) {
      const uint32 word = __funnelshift_r(aligned[w], aligned[w + 1], 8 * start);
#pragma unroll
      for (int i = 4 * w; i < 4 * w + 4; ++i) {
        if (i < 3 * N) bytes[i / 3][i % 3] = raised_byte(word, i % 4);
      }
    }
  }
};
