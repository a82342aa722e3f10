// The DCT of small blocks, and its inverse. A thread keeps one whole B x B block in registers.
#include "blocks.cuh"
#include "rules.cuh"

constexpr int DCT_THREADS = 64;

// A row for each frequency. Even rows are symmetric and odd ones antisymmetric, which halves the
// work.
template <class Real, int B>
struct Basis {
  Real at[B][B];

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
      Real total = at[u][0] * folded[u % 2][0];
#pragma unroll
      for (int j = 1; j < (B + 1 - u % 2) / 2; ++j) total = fma(at[u][j], folded[u % 2][j], total);
      line[u * STEP] = total;
    }
  }

  template <int STEP> DEVICE void inverse(Real* line) const {
    Real halves[2][(B + 1) / 2] = {};
#pragma unroll
    for (int u = 0; u < B; ++u) {
#pragma unroll
      for (int j = 0; j < (B + 1) / 2; ++j) {
        halves[u % 2][j] = fma(at[u][j], line[u * STEP], halves[u % 2][j]);
      }
    }
#pragma unroll
    for (int j = 0; j < (B + 1) / 2; ++j) {
      line[j * STEP] = halves[0][j] + halves[1][j];
      line[(B - 1 - j) * STEP] = halves[0][j] - halves[1][j];
    }
  }
};

// What one image channel gives: the coefficients from numbers[first] up to numbers[stop].
struct Selection {
  int first, stop;
  int columns;  // Each horizontal frequency among them has a bit.
};

// Stores V coefficients at once.
template <class In, int B, bool MASKED, int PACK, int V, class Encode,
          class Real = typename Encode::Real>
__global__ void __launch_bounds__(DCT_THREADS)
    dct(const In* __restrict__ in, typename Encode::Stored* __restrict__ out,
        const Selection* __restrict__ selections, const int* __restrict__ numbers,
        const Encode encode, const Blocks s, const Basis<Real, B> basis) {
  if (thread_number() >= s.count) return;
  const Block<B, PACK> block(s, thread_number());
  in = pinned(in + block.first_pixel);
  out = pinned(out + block.first_coefficient);

  Real values[B * B];
#pragma unroll
  for (int i = 0; i < B; ++i) {
    const auto row = load_as<Real, B>(in + i * block.row_step);
#pragma unroll
    for (int j = 0; j < B; ++j) values[i * B + j] = row[j];
    basis.template forward<1>(values + i * B);
  }

  const auto put = [&](uint32 first, auto coefficient) {
    Vec<typename Encode::Stored, V> stored;
#pragma unroll
    for (int v = 0; v < V; ++v) stored[v] = encode(coefficient(v));
    const uint32 place = V == PACK ? 0 : first % PACK;
    store(out + ((first - place) * block.plane_step + place), stored);
  };
  if constexpr (MASKED) {
    // Registers cannot be indexed by data. Each thread uses only its own column of this.
    __shared__ Real all[B * B][DCT_THREADS];
    const Selection own = selections[block.channel];
#pragma unroll
    for (int j = 0; j < B; ++j) {
      if (!(own.columns >> j & 1)) continue;
      basis.template forward<B>(values + j);
#pragma unroll
      for (int k = j; k < B * B; k += B) all[k][threadIdx.x] = values[k];
    }
#pragma unroll 1
    for (int t = own.first; t < own.stop; t += V) {
      put(t, [&](int v) { return all[numbers[t + v]][threadIdx.x]; });
    }
  } else {
#pragma unroll
    for (int j = 0; j < B; ++j) basis.template forward<B>(values + j);
#pragma unroll
    for (int k = 0; k < B * B; k += V) {
      put(block.channel * B * B + k, [&](int v) { return values[k + v]; });
    }
  }
}

// origins holds, for each image channel and coefficient, its channel in `in`, or -1.
template <class In, class Real, class Out, int B>
__global__ void __launch_bounds__(DCT_THREADS)
    idct(const In* __restrict__ in, Out* __restrict__ out, const int* __restrict__ origins,
         const Blocks s, const Basis<Real, B> basis) {
  if (thread_number() >= s.count) return;
  const Block<B, 1> block(s, thread_number());
  in = pinned(in + block.first_coefficient);
  out = pinned(out + block.first_pixel);
  origins = pinned(origins + block.channel * B * B);

  Real values[B * B];
#pragma unroll
  for (int k = 0; k < B * B; ++k) {
    const int origin = origins[k];
    values[k] = origin < 0 ? 0 : cast<Real>(in[origin * block.plane_step]);
  }
#pragma unroll
  for (int j = 0; j < B; ++j) basis.template inverse<B>(values + j);
#pragma unroll
  for (int i = 0; i < B; ++i) {
    basis.template inverse<1>(values + i * B);
    Vec<Out, B> row;
#pragma unroll
    for (int j = 0; j < B; ++j) row[j] = cast<Out>(values[i * B + j]);
    store(out + i * block.row_step, row);
  }
}
