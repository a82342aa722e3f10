// warp_affine. A block makes GROUP channels of a 32 x 32 tile, so that a rotated tile's reads stay
// in the L1 cache. Lanes lie along a row, and each thread walks down THREAD_ROWS rows.
#include "sampler.cuh"

constexpr int TILE_THREADS = 64;
constexpr int THREAD_ROWS = 16;
constexpr int INLINE_MATRICES = 32;

// A few host matrices travel with the launch, and need no upload.
struct InlineMatrices {
  double entries[INLINE_MATRICES][6];
};

struct Image {
  int64 start;  // It counts elements from the kernel's first image.
  int height, width;
};

struct Warp {
  Image first;  // Without a table, output k reads this one moved by k * image_step.
  int64 image_step;
  Divisor groups, tiles_across, tiles_down;
  int out_height, out_width, out_pixel_step, out_channel_step, channels;
  int planar, shared_matrix;
};

template <class Real>
struct WarpChannel {
  Real fill, shift, gain;
};

// The encoder for elements that are only moved.
template <class T>
struct Verbatim {
  using Stored = T;
  using Real = T;
  int unused;
  DEVICE T operator()(T value) const { return value; }
};

// In the order of every other path, so that nearest picks the same pixel.
DEVICE double source_coordinate(const double* row, double x, double y) {
  return row[0] * x + row[1] * y + row[2];
}

DEVICE int64 fixed_point(double value) { return __double2ll_rn(value * 0x1p32); }

// Every lane must call this. With PACKED, pixels are GROUP elements apart, and rows of 3-byte
// pixels are whole words.
template <bool PACKED, class Out, int GROUP>
DEVICE void store_pixel(Out* at, uint32 channel_step, const Vec<Out, GROUP>& pixel, bool wanted) {
  if constexpr (PACKED && GROUP == 3 && sizeof(Out) == 1) {
    // Four lanes hold three words between them.
    const uint32 low = __byte_perm(pixel[0], pixel[1], 0x40);
    const uint32 own = __byte_perm(low, pixel[2], 0x410);
    const uint32 next = __shfl_down_sync(ALL_LANES, own, 1), place = threadIdx.x % 4;
    const uint32 word = __byte_perm(own, next, 0x654210 >> 4 * place);
    if (wanted && place < 3) *reinterpret_cast<uint32*>(at + place) = word;
  } else if constexpr (PACKED) {
    if (wanted) store(at, pixel);
  } else {
#pragma unroll
    for (int c = 0; c < GROUP; ++c) {
      if (wanted) at[c * channel_step] = pixel[c];
    }
  }
}

// Samples BATCH rows before it stores them, so that their loads overlap.
template <int BATCH, class Sample, class Put>
DEVICE void walk_down(int rows, Sample sample, Put put) {
#pragma unroll 1
  for (int row = 0; row < rows; row += BATCH) {
    decltype(sample()) pixels[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) pixels[i] = sample();
#pragma unroll
    for (int i = 0; i < BATCH; ++i) put(row + i, pixels[i]);
  }
}

// Whether a whole warp's pixels need no border. A thread's lie on a line, so its ends decide.
template <class Sampler>
DEVICE bool all_inside(const Sampler& sampler, const double (&m)[6], double x, double y) {
  const double end_x = fma(m[1], THREAD_ROWS - 1.0, x), end_y = fma(m[4], THREAD_ROWS - 1.0, y);
  return __all_sync(ALL_LANES, sampler.surrounds(x, y) && sampler.surrounds(end_x, end_y));
}

// Puts `rows` pixels from output pixel (x, y) downwards.
template <int TAPS, class Real, int GROUP, class Sampler, class Put>
DEVICE void sample_column(const Sampler& sampler, const double (&m)[6], double x, double y,
                          int rows, const Vec<Real, GROUP>& fill, Put put) {
  if constexpr (TAPS > 1 && is_same<Real, float>) {
    const double sx = source_coordinate(m, x, y), sy = source_coordinate(m + 3, x, y);
    if (all_inside(sampler, m, sx, sy)) {
      constexpr int HALF_PLACE = 1 << 8;  // It rounds the 23 bits of a fraction that are used.
      int64 at_x = fixed_point(sx) + HALF_PLACE, at_y = fixed_point(sy) + HALF_PLACE;
      const int64 step_x = fixed_point(m[1]), step_y = fixed_point(m[4]);
      const auto sample = [&] {
        const auto pixel = sampler.inside(at_x, at_y);
        at_x += step_x, at_y += step_y;
        return pixel;
      };
      return walk_down<TAPS == 2 ? 4 : 1>(rows, sample, put);
    }
  }
  const auto sample = [&] {
    const double sx = source_coordinate(m, x, y), sy = source_coordinate(m + 3, x, y);
    y += 1;
    return sampler.anywhere(sx, sy, fill);
  };
  walk_down<TAPS == 1 ? 4 : 1>(rows, sample, put);
}

template <class In, int TAPS, Border BORDER, int GROUP, bool PACKED_IN, bool PACKED_OUT,
          bool NORMALISES, class Encode>
__global__ void __launch_bounds__(TILE_THREADS)
    warp(const In* __restrict__ in, typename Encode::Stored* __restrict__ out,
         const Image* __restrict__ images, const double* __restrict__ matrices,
         const InlineMatrices inline_matrices,
         const WarpChannel<typename Encode::Real>* __restrict__ channels, const Encode encode,
         const Warp s) {
  using Real = typename Encode::Real;
  using Pixel = Vec<Real, GROUP>;
  constexpr int BANDS = TILE_THREADS / WARP_LANES;

  uint32 k = blockIdx.x;
  const int channel = s.groups.pop(k) * GROUP;
  const int column = s.tiles_across.pop(k) * WARP_LANES + threadIdx.x % WARP_LANES;
  const int top = (s.tiles_down.pop(k) * BANDS + threadIdx.x / WARP_LANES) * THREAD_ROWS;
  if (top >= s.out_height) return;

  double m[6];
  const uint32 matrix = s.shared_matrix ? 0 : k;
#pragma unroll
  for (int i = 0; i < 6; ++i) {
    m[i] = matrices ? matrices[6LL * matrix + i] : inline_matrices.entries[matrix][i];
  }
  const Image image = images ? images[k] : Image{k * s.image_step, s.first.height, s.first.width};
  const int plane = s.planar ? image.height * image.width : 1;
  const Sampler<In, Real, TAPS, BORDER, GROUP, PACKED_IN> sampler{
      pinned(in + image.start + int64(channel) * plane), image.height, image.width, s.channels};

  WarpChannel<Real> own[GROUP];
  Pixel fill;
#pragma unroll
  for (int c = 0; c < GROUP; ++c) own[c] = channels[channel + c], fill[c] = own[c].fill;
  const int rows = min(s.out_height - top, THREAD_ROWS), own_rows = column < s.out_width ? rows : 0;
  const uint32 out_row_step = s.out_width * s.out_pixel_step;
  out += int64(k) * (s.channels * s.out_height * s.out_width) + channel * s.out_channel_step;
  out = pinned(out + (top * out_row_step + uint32(column) * s.out_pixel_step));
  const auto put = [&](int row, Pixel pixel) {
    Vec<typename Encode::Stored, GROUP> stored;
#pragma unroll
    for (int c = 0; c < GROUP; ++c) {
      if constexpr (NORMALISES) pixel[c] = (pixel[c] - own[c].shift) * own[c].gain;
      stored[c] = encode(pixel[c]);
    }
    store_pixel<PACKED_OUT>(out + row * out_row_step, s.out_channel_step, stored, row < own_rows);
  };
  sample_column<TAPS>(sampler, m, min(column, s.out_width - 1), top, rows, fill, put);
}
