// Gathering the windows that have a tap on each pixel, so that there are no atomics and sums repeat.
#include "basics.cuh"

constexpr int MOST_PHASES = 16;

struct FoldAxis {
  Divisor size, stride, dilation;
  int kernel, before, span, outputs;
  int by_taps;  // There are fewer taps to try than windows.

  // Calls visit(tap, window) for each window with a tap on `position`, in the windows' order.
  template <class Visit> DEVICE void for_each_tap(int position, Visit visit) const {
    const int padded = position + before;
    const int first = by_taps || padded < span ? 0 : stride.quotient(padded - span) + 1;
    const int last = by_taps ? kernel - 1 : min(int(stride.quotient(padded)), outputs - 1);
#pragma unroll 1
    for (int i = first; i <= last; ++i) {
      uint32 tap = by_taps ? last - i : padded - i * stride.size;
      uint32 window = by_taps ? padded - tap * dilation.size : i;
      if (by_taps ? int(window) >= 0 && stride.pop(window) == 0 && window < uint32(outputs)
                  : dilation.pop(tap) == 0) {
        visit(tap, window);
      }
    }
  }
};

// Neighbouring pixels take different taps if there is a stride. So that lanes still load
// neighbours, each may take as many pixels as the stride has `phases`.
struct Spread {
  Divisor phases;
  uint32 pixels;
};

// Calls put(number, total(number)) for each pixel of the block, with lanes along the pixels.
template <bool PHASED, class Total, class Sum, class Put>
DEVICE void for_each_pixel(const Spread& s, Sum total, Put put) {
  if constexpr (PHASED) {
    __shared__ Total totals[MOST_PHASES][BLOCK_THREADS + 1];
    const uint32 phases = s.phases.size, first = blockIdx.x * BLOCK_THREADS * phases;
#pragma unroll 1
    for (uint32 k = 0, number = first + threadIdx.x * phases; k < phases; ++k, ++number) {
      if (number < s.pixels) totals[k][threadIdx.x] = total(number);
    }
    __syncthreads();
#pragma unroll 1
    for (uint32 i = threadIdx.x; i < BLOCK_THREADS * phases; i += BLOCK_THREADS) {
      uint32 owner = i;
      const int k = s.phases.pop(owner);
      if (first + i < s.pixels) put(first + i, totals[k][owner]);
    }
  } else {
    if (thread_number() < s.pixels) put(thread_number(), total(thread_number()));
  }
}
