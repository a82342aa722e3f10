// The DCT of any block, and its inverse. B threads share a block, and GROUP neighbouring blocks
// share a tile of shared memory. Lanes lie along rows of pixels while each transforms a column,
// and along planes of coefficients while each transforms a row. So every element moves once.
#include "blocks.cuh"
#include "rules.cuh"

template <int B, int GROUP>
struct Lines {
  // The padding spreads the lanes of both passes over the banks.
  static constexpr int STEP = GROUP + 1, ROW = B * STEP + ((GROUP - B * STEP) & (WARP_LANES - 1));
  int own, line;

  static DEVICE Lines columns() { return {int(threadIdx.x / B), int(threadIdx.x % B)}; }
  static DEVICE Lines rows() { return {int(threadIdx.x % GROUP), int(threadIdx.x / GROUP)}; }
  DEVICE uint32 block() const { return blockIdx.x * GROUP + own; }
  DEVICE int at(int i, int j) const { return i * ROW + j * STEP + own; }
};

template <class In, int B, bool MASKED, int PACK, int V, class Encode, int GROUP,
          class Real = typename Encode::Real>
__global__ void __launch_bounds__(B * GROUP, 1)
    dct_lines(const In* __restrict__ in, typename Encode::Stored* __restrict__ out,
              const Selection* __restrict__ selections, const int* __restrict__ numbers,
              const Encode encode, const Blocks s, const Basis<Real, B> basis) {
  using Line = Lines<B, GROUP>;
  __shared__ Real tile[B * Line::ROW];
  const Line column = Line::columns(), row = Line::rows();
  Real values[B];
  if (column.block() < s.count) {
    const Block<B, PACK> block(s, column.block());
    in = pinned(in + block.first_pixel + column.line);
#pragma unroll
    for (int i = 0; i < B; ++i) values[i] = cast<Real>(in[i * block.row_step]);
    basis.template forward<1>(values);
#pragma unroll
    for (int i = 0; i < B; ++i) tile[column.at(i, column.line)] = values[i];
  }
  __syncthreads();
#pragma unroll
  for (int j = 0; j < B; ++j) values[j] = tile[row.at(row.line, j)];
  basis.template forward<1>(values);

  // Unless a thread's own row is what it stores, the coefficients are handed round once more.
  constexpr bool OWN_ROW = !MASKED && B % V == 0;
  if constexpr (!OWN_ROW) {
#pragma unroll
    for (int j = 0; j < B; ++j) tile[row.at(row.line, j)] = values[j];
    __syncthreads();
  }
  if (row.block() >= s.count) return;
  const Block<B, PACK> block(s, row.block());
  const int unmasked = block.channel * B * B;
  out = pinned(out + block.first_coefficient);
  if constexpr (OWN_ROW) {
#pragma unroll
    for (int j = 0; j < B; j += V) {
      const int first = unmasked + row.line * B + j;
      block.template put<V>(out, encode, first, [&](int v) { return values[j + v]; });
    }
  } else {
    const Selection own = MASKED ? selections[block.channel] : Selection{unmasked, unmasked + B * B};
#pragma unroll 1
    for (int t = own.first + row.line * V; t < own.stop; t += B * V) {
      block.template put<V>(out, encode, t, [&](int v) {
        const uint32 number = MASKED ? numbers[t + v] : t + v - unmasked;
        return tile[row.at(number / B, number % B)];
      });
    }
  }
}

// origins holds, for each image channel and coefficient, its channel in `in`, or -1.
template <class In, class Real, class Out, int B, bool MASKED, int GROUP>
__global__ void __launch_bounds__(B * GROUP, 1)
    idct_lines(const In* __restrict__ in, Out* __restrict__ out, const int* __restrict__ origins,
               const Blocks s, const Basis<Real, B> basis) {
  using Line = Lines<B, GROUP>;
  __shared__ Real tile[B * Line::ROW];
  const Line column = Line::columns(), row = Line::rows();
  Real values[B];
  if (row.block() < s.count) {
    const Block<B, 1> block(s, row.block());
    const int first = (block.channel * B + row.line) * B;
    in = pinned(in + block.first_coefficient);
#pragma unroll
    for (int j = 0; j < B; ++j) {
      const int origin = MASKED ? origins[first + j] : first + j;
      values[j] = MASKED && origin < 0 ? 0 : cast<Real>(in[origin * block.plane_step]);
    }
    basis.template inverse<1>(values);
#pragma unroll
    for (int j = 0; j < B; ++j) tile[row.at(row.line, j)] = values[j];
  }
  __syncthreads();
  if (column.block() >= s.count) return;
  const Block<B, 1> block(s, column.block());
  out = pinned(out + block.first_pixel + column.line);
#pragma unroll
  for (int i = 0; i < B; ++i) values[i] = tile[column.at(i, column.line)];
  basis.template inverse<1>(values);
#pragma unroll
  for (int i = 0; i < B; ++i) out[i * block.row_step] = cast<Out>(values[i]);
}
