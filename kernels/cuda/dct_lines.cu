// The DCT of blocks too large for one thread's registers, and its inverse. A thread makes one line
// of a block's result. The warps that share a block are neighbours, and reread it from the cache.
// `basis` has a row for each frequency.
#include "blocks.cuh"
#include "rules.cuh"

template <int B>
struct Line {
  uint32 block, index;

  DEVICE Line() {
    const uint32 warp = thread_number() / WARP_LANES;
    block = warp / B * WARP_LANES + threadIdx.x % WARP_LANES, index = warp % B;
  }
};

// A coefficient that is wanted, and its channel in the result.
struct Pick {
  uint32 frequency, channel;
};

// Line u of image channel c gives the picks from offsets[c * B + u] up to the next offset.
template <class In, int B, int PACK, class Encode, class Real = typename Encode::Real>
__global__ void __launch_bounds__(BLOCK_THREADS, 1)
    dct_line(const In* __restrict__ in, typename Encode::Stored* __restrict__ out,
             const Real* __restrict__ basis, const int* __restrict__ offsets,
             const Pick* __restrict__ picks, const Encode encode, const Blocks s) {
  const Line<B> line;
  if (line.block >= s.count) return;
  const Block<B, PACK> block(s, line.block);
  offsets += block.channel * B + line.index;
  if (offsets[0] == offsets[1]) return;
  in = pinned(in + block.first_pixel);
  out = pinned(out + block.first_coefficient);

  Real sums[B] = {};
#pragma unroll 4
  for (int i = 0; i < B; ++i) {
    const auto row = load_as<Real, B>(in + i * block.row_step);
#pragma unroll
    for (int j = 0; j < B; ++j) sums[j] = fma(basis[line.index * B + i], row[j], sums[j]);
  }
#pragma unroll 1
  for (const Pick* pick = picks + offsets[0]; pick < picks + offsets[1]; ++pick) {
    const auto weights = load<B>(basis + pick->frequency * B);
    Real total = 0;
#pragma unroll
    for (int j = 0; j < B; ++j) total = fma(weights[j], sums[j], total);
    const uint32 place = pick->channel % PACK;
    out[(pick->channel - place) * block.plane_step + place] = encode(total);
  }
}

// origins holds, for each image channel and coefficient, its channel in `in`, or -1.
template <class In, class Real, class Out, int B>
__global__ void __launch_bounds__(BLOCK_THREADS, 1)
    idct_line(const In* __restrict__ in, Out* __restrict__ out, const Real* __restrict__ basis,
              const int* __restrict__ origins, const Blocks s) {
  const Line<B> line;
  if (line.block >= s.count) return;
  const Block<B, 1> block(s, line.block);
  in = pinned(in + block.first_coefficient);
  origins = pinned(origins + block.channel * B * B);

  Real sums[B] = {};
#pragma unroll 1
  for (int v = 0; v < B; ++v) {
    Real total = 0;
#pragma unroll 8
    for (int u = 0; u < B; ++u) {
      const int origin = origins[u * B + v];
      const Real coefficient = origin < 0 ? 0 : cast<Real>(in[origin * block.plane_step]);
      total = fma(basis[u * B + line.index], coefficient, total);
    }
    const auto weights = load<B>(basis + v * B);
#pragma unroll
    for (int j = 0; j < B; ++j) sums[j] = fma(weights[j], total, sums[j]);
  }
  Vec<Out, B> row;
#pragma unroll
  for (int j = 0; j < B; ++j) row[j] = cast<Out>(sums[j]);
  store(out + block.first_pixel + line.index * block.row_step, row);
}
