// The sum of two quantized arrays, V elements to a thread.
#include "epilogue.cuh"

// The first operand, less its zero point, is the epilogue's sum, and the second its residual.
template <class Policy>
struct RealSum {
  using Stored = typename Policy::Stored;
  Policy epilogue;

  template <class A, class B> DEVICE Stored operator()(A a, B b) const {
    const typename Policy::Arrays arrays{nullptr, &b, nullptr, nullptr};
    // 16 bits become a float without a conversion instruction.
    if constexpr (sizeof(A) == 1) return epilogue(int16(a - epilogue.left_zero), arrays, 0, 0);
    else return epilogue(int64(a) - epilogue.left_zero, arrays, 0, 0);
  }
};

// megarray.plans.add.AddFactors.
template <class Arithmetic>
struct AddFactors {
  Arithmetic low, high, offset, a_scale, b_scale, a_shift, b_shift, a_zero, b_zero;
  Arithmetic out_scale, out_shift;
};

FORMULA(epilogues) template <class Arithmetic in {float32, int64}>
int runtime_sum(int16 a, int16 b, const AddFactors<Arithmetic>& factors);

template <class Stored_, class Arithmetic>
struct RuntimeSum {
  using Stored = Stored_;
  AddFactors<Arithmetic> factors;
  DEVICE Stored operator()(Stored a, Stored b) const { return runtime_sum(a, b, factors); }
};

template <class A, class B, int V, class Sum>
__global__ void __launch_bounds__(BLOCK_THREADS)
    add(const A* __restrict__ a, const B* __restrict__ b, typename Sum::Stored* __restrict__ out,
        const Sum sum, const int64 size) {
  const int64 first = int64(thread_number()) * V;
  if (first + V <= size) {
    const auto left = load<V>(a + first);
    const auto right = load<V>(b + first);
    Vec<typename Sum::Stored, V> results;
#pragma unroll
    for (int v = 0; v < V; ++v) results[v] = sum(left[v], right[v]);
    store(out + first, results);
  } else {
#pragma unroll 1
    for (int64 i = first; i < size; ++i) out[i] = sum(a[i], b[i]);
  }
}
