// quantize and dequantize, V elements to a thread.
#include "rules.cuh"

// The array is (outer, channels, inner). One of the last two is counted in vectors.
struct Conversion {
  Divisor inner, channels;
  int along_channels;  // A vector spans channels, as there is no inner axis.
  uint32 threads;
};

// out = step(in, level), with each channel's level from `table`, or else `shared`.
template <int V, class In, class Out, class Real, class Step>
DEVICE void convert(const In* in, Out* out, const Level<Real>* table, Level<Real> shared,
                    const Conversion& s, Step step) {
  const uint32 number = thread_number();
  if (number >= s.threads) return;
  uint32 rest = s.inner.quotient(number);
  const int channel = s.channels.pop(rest);
  const auto values = load_as<Real, V>(in + int64(number) * V);
  Vec<Out, V> results;
#pragma unroll
  for (int v = 0; v < V; ++v) {
    const int64 own = s.along_channels ? int64(channel) * V + v : channel;
    results[v] = step(values[v], table ? table[own] : shared);
  }
  store(out + int64(number) * V, results);
}

// If MUST_FIT, it reports finite values that would saturate.
template <class In, int V, bool MUST_FIT, class Encode, class Real = typename Encode::Real>
__global__ void __launch_bounds__(BLOCK_THREADS)
    quantize(const In* __restrict__ in, typename Encode::Stored* __restrict__ out,
             const Level<Real>* __restrict__ table, int* __restrict__ overflowed,
             const Level<Real> shared, const Conversion s, const Encode encode) {
  convert<V>(in, out, table, shared, s, [&](Real value, Level<Real> level) {
    const Encode own{level.scale, level.zero, encode.low, encode.high};
    if (MUST_FIT && own.is_beyond(value) && value - value == 0) *overflowed = 1;
    return own(value);
  });
}

template <class In, int V>
__global__ void __launch_bounds__(BLOCK_THREADS)
    dequantize(const In* __restrict__ in, float* __restrict__ out,
               const Level<float>* __restrict__ table, const Level<float> shared,
               const Conversion s) {
  convert<V>(in, out, table, shared, s,
             [](float value, Level<float> level) { return decode(value, level.scale, level.zero); });
}
