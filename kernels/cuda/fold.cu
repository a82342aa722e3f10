// col2im. Each thread gathers one pixel's terms, so there are no atomics and sums repeat exactly.
#include "rules.cuh"

struct FoldAxis {
  Divisor size, stride, dilation;
  int kernel, before, span, outputs;

  // Calls visit(tap, window) for each window with a tap on `position`.
  template <class Visit> DEVICE void for_each_tap(int position, Visit visit) const {
    const int padded = position + before;
    const int first = padded < span ? 0 : stride.quotient(padded - span) + 1;
    const int last = min(int(stride.quotient(padded)), outputs - 1);
#pragma unroll 1
    for (int window = first; window <= last; ++window) {
      uint32 tap = padded - window * stride.size;
      if (dilation.pop(tap) == 0) visit(tap, window);
    }
  }
};

// If MAY_WRAP, it reports the integers that `guard` finds unsafe.
template <class In, class Total, class Out, bool MAY_WRAP>
__global__ void __launch_bounds__(BLOCK_THREADS, 1)
    col2im(const In* __restrict__ in, Out* __restrict__ out, int* __restrict__ overflowed,
           const FoldAxis rows, const FoldAxis cols, const Guard guard, const uint32 threads) {
  const uint32 number = thread_number();
  if (number >= threads) return;
  uint32 plane = number;
  const int x = cols.size.pop(plane), y = rows.size.pop(plane);
  const int64 windows = int64(rows.outputs) * cols.outputs;

  Total total = 0;
  bool unsafe = false;
  rows.for_each_tap(y, [&](int i, int64 out_y) {
    const In* line =
        in + (int64(plane) * rows.kernel + i) * cols.kernel * windows + out_y * cols.outputs;
    Total part = 0;
    cols.for_each_tap(x, [&](int j, int out_x) {
      const Total term = cast<Total>(line[j * windows + out_x]);
      if constexpr (MAY_WRAP) unsafe |= guard.unsafe(term);
      part += term;
    });
    total += part;
  });
  if (unsafe) *overflowed = 1;
  out[number] = cast<Out>(total);
}
