// col2im.
#include "fold.cuh"
#include "rules.cuh"

// If MAY_WRAP, it reports the integers that `guard` finds unsafe.
template <class In, class Total, class Out, bool MAY_WRAP, bool PHASED>
__global__ void __launch_bounds__(BLOCK_THREADS, 1)
    col2im(const In* __restrict__ in, Out* __restrict__ out, int* __restrict__ overflowed,
           const FoldAxis rows, const FoldAxis cols, const Guard guard, const Spread spread) {
  const int64 windows = int64(rows.outputs) * cols.outputs;
  bool unsafe = false;
  const auto sum = [&](uint32 plane) {
    const int x = cols.size.pop(plane), y = rows.size.pop(plane);
    Total total = 0;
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
    return total;
  };
  for_each_pixel<PHASED, Total>(spread, sum, [&](uint32 i, Total x) { out[i] = cast<Out>(x); });
  if (unsafe) *overflowed = 1;
}
