// The one pass after cuBLAS: zero points, bias, residual, activation and requantization.
#include "runtimes.cuh"

// Where an array has the element at four indices.
struct Layout {
  int64 start;
  uint32 steps[4];

  DEVICE int64 at(const int (&i)[4]) const {
    return start + (i[0] * steps[0] + i[1] * steps[1] + i[2] * steps[2] + i[3] * steps[3]);
  }
};

// cuBLAS multiplies int8 matrices a and b. The sum of (a + left_shift - left_zero) times
// (b + right_shift - zero) follows from that, and from each one's products with a row of ones that
// was added to the other.
struct Shifts {
  Layout left_sums, right_sums;
  int left_shift, right_shift, depth;
};

struct Walk {
  Layout sums, out, channel;
  Divisor sizes[3];  // The first axis needs none, and the last is counted in vectors.
  uint32 threads;
};

// `sums` may be `out` itself.
template <class Sum, int V, class Policy>
__global__ void __launch_bounds__(BLOCK_THREADS)
    finish(const Sum* sums, typename Policy::Stored* out,
           const typename Policy::Bias* __restrict__ bias,
           const typename Policy::Residual* __restrict__ residual,
           const typename Policy::Channel* __restrict__ channels, int* __restrict__ overflowed,
           const Policy epilogue, const Walk s, const Shifts shifts) {
  uint32 rest = thread_number();
  if (rest >= s.threads) return;
  int index[4];
  index[3] = s.sizes[2].pop(rest) * V;
  index[2] = s.sizes[1].pop(rest);
  index[1] = s.sizes[0].pop(rest);
  index[0] = rest;

  const Vec<Sum, V> values = load<V>(sums + s.sums.at(index));
  const int64 place = s.out.at(index);
  // The epilogue counts from this thread's first element, so that a residual is one load.
  Vec<typename Policy::Residual, V> residuals;
  if constexpr (!is_same<typename Policy::Residual, Absent>) residuals = load<V>(residual + place);
  if (epilogue.full_bias) bias += place;
  const typename Policy::Arrays arrays{bias, residuals.items, channels, overflowed};
  const Sum* left = pinned(sums + shifts.left_sums.at(index));
  const Sum* right = pinned(sums + shifts.right_sums.at(index));
  const int first_channel = s.channel.at(index);
  Vec<typename Policy::Stored, V> results;
#pragma unroll
  for (int v = 0; v < V; ++v) {
    const int channel = first_channel + v * s.channel.steps[3];
    if constexpr (is_float<Sum>) {
      results[v] = epilogue(values[v], arrays, channel, v);
    } else {
      const int left_shift = shifts.left_shift - epilogue.left_zero;
      const int right_shift = shifts.right_shift - epilogue.channel(arrays, channel).zero;
      int64 total = values[v];
      if (right_shift) total += int64(right_shift) * left[v * shifts.left_sums.steps[3]];
      if (left_shift) {
        const int right_sum = right[v * shifts.right_sums.steps[3]] + shifts.depth * right_shift;
        total += int64(left_shift) * right_sum;
      }
      results[v] = epilogue(total, arrays, channel, v);
    }
  }
  store(out + place, results);
}
