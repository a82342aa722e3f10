// The DCT of blocks whose rows are one load. A thread keeps a whole B x B block in registers.
// Neighbouring lanes take neighbouring blocks, so pixels and coefficients both coalesce.
#include "blocks.cuh"
#include "rules.cuh"

constexpr int DCT_THREADS = 64;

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
      block.template put<V>(out, encode, t, [&](int v) { return all[numbers[t + v]][threadIdx.x]; });
    }
  } else {
#pragma unroll
    for (int j = 0; j < B; ++j) basis.template forward<B>(values + j);
#pragma unroll
    for (int k = 0; k < B * B; k += V) {
      const int first = block.channel * B * B + k;
      block.template put<V>(out, encode, first, [&](int v) { return values[k + v]; });
    }
  }
}
