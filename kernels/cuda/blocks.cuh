// The B x B blocks of a DCT: where they are, and the transform of one line.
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

  // Stores V coefficients at once, in the result's channels from `first` on.
  template <int V, class Encode, class Coefficient>
  DEVICE void put(typename Encode::Stored* out, const Encode& encode, uint32 first,
                  Coefficient coefficient) const {
    Vec<typename Encode::Stored, V> stored;
#pragma unroll
    for (int v = 0; v < V; ++v) stored[v] = encode(coefficient(v));
    const uint32 place = V == PACK ? 0 : first % PACK;
    store(out + ((first - place) * plane_step + place), stored);
  }
};

// What one image channel gives: the coefficients from numbers[first] up to numbers[stop].
struct Selection {
  int first, stop;
  uint32 columns;  // Each horizontal frequency among them has a bit.
};

// Even frequencies are symmetric and odd ones antisymmetric, which halves the work.
template <class Real, int B>
struct Basis {
  Real constant, cosines[4 * B];  // These are one period, scaled.

  DEVICE Real at(int frequency, int sample) const {
    return frequency ? cosines[(2 * sample + 1) * frequency % (4 * B)] : constant;
  }

  // The transforms of the B values that lie STEP apart, in place.
  template <int STEP> DEVICE void forward(Real* line) const {
    Real folded[2][(B + 1) / 2];
#pragma unroll
    for (int j = 0; j < (B + 1) / 2; ++j) {
      const Real near = line[j * STEP], far = line[(B - 1 - j) * STEP];
      folded[0][j] = 2 * j + 1 == B ? near : near + far;
      folded[1][j] = near - far;
    }
#pragma unroll
    for (int u = 0; u < B; ++u) {
      Real total = at(u, 0) * folded[u % 2][0];
#pragma unroll
      for (int j = 1; j < (B + 1 - u % 2) / 2; ++j) total = fma(at(u, j), folded[u % 2][j], total);
      line[u * STEP] = total;
    }
  }

  template <int STEP> DEVICE void inverse(Real* line) const {
    Real halves[2][(B + 1) / 2] = {};
#pragma unroll
    for (int u = 0; u < B; ++u) {
#pragma unroll
      for (int j = 0; j < (B + 1) / 2; ++j) {
        halves[u % 2][j] = fma(at(u, j), line[u * STEP], halves[u % 2][j]);
      }
    }
#pragma unroll
    for (int j = 0; j < (B + 1) / 2; ++j) {
      line[j * STEP] = halves[0][j] + halves[1][j];
      line[(B - 1 - j) * STEP] = halves[0][j] - halves[1][j];
    }
  }
};
