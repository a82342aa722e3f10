// The sums of filter2d, down and across, unrolled for one size of kernel.
#include "basics.cuh"

constexpr int FILTER_THREADS = 128;
constexpr int FILTER_BAND = 8;

// A kernel of HEIGHT x WIDTH, in parts of ROWS x COLUMNS, whose columns lie STEP elements apart.
// Strips start LEAD elements early, which puts them on a vector.
template <class Sum_, bool SEPARABLE_, int HEIGHT, int WIDTH, int ROWS_, int COLUMNS_, int STEP_,
          int LEAD_>
struct FilterKernel {
  using Sum = Sum_;
  static constexpr bool SEPARABLE = SEPARABLE_;
  static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, STEP = STEP_, LEAD = LEAD_;
  static constexpr int ALL_ROWS = HEIGHT, ALL_COLUMNS = WIDTH, V = 16 / sizeof(Sum);
  static constexpr int STRIP_TAPS = SEPARABLE ? 1 : ROWS, STRIP_ROWS = FILTER_BAND + STRIP_TAPS - 1;
  using Vector = Vec<Sum, V>;

  // How many rows or columns the part has that starts here.
  static DEVICE int rows_from(int row) { return HEIGHT % ROWS ? min(HEIGHT - row, ROWS) : ROWS; }
  static DEVICE int columns_from(int column) {
    return WIDTH % COLUMNS ? min(WIDTH - column, COLUMNS) : COLUMNS;
  }

  // Adds up to ROWS taps down. read(j) gives a row of the source.
  template <class Read>
  static DEVICE void add_down(Vector (&sums)[FILTER_BAND], const Sum* weights, int taps,
                              Read read) {
#pragma unroll
    for (int j = 0; j < FILTER_BAND + ROWS - 1; ++j) {
      if (j >= FILTER_BAND + taps - 1) break;
      const Vector values = read(j);
#pragma unroll
      for (int r = 0; r < FILTER_BAND; ++r) {
        if (j < r || j - r >= ROWS || j - r >= taps) continue;
#pragma unroll
        for (int i = 0; i < V; ++i) sums[r][i] = fma(weights[j - r], values[i], sums[r][i]);
      }
    }
  }

  // Adds a part's taps. Each row of the strip is loaded once, for all the outputs that cover it.
  static DEVICE void add_across(Vector (&totals)[FILTER_BAND], const Sum* weights, int rows,
                                int columns, const Vector (*strip)[FILTER_THREADS]) {
    constexpr int VECTORS = (LEAD + (COLUMNS - 1) * STEP + 2 * V - 1) / V;
    constexpr int UNROLL = STRIP_TAPS * COLUMNS <= 32 ? STRIP_ROWS : 1;
    // Each row is summed on its own first, where one long sum would gather round-off.
    constexpr bool IS_LONG = !SEPARABLE && HEIGHT * WIDTH > 32;
#pragma unroll(UNROLL)
    for (int j = 0; j < STRIP_ROWS; ++j) {
      Vector window[VECTORS];
#pragma unroll
      for (int i = 0; i < VECTORS; ++i) window[i] = strip[j][threadIdx.x + i];
#pragma unroll
      for (int r = 0; r < FILTER_BAND; ++r) {
        if (j < r || j - r >= STRIP_TAPS || j - r >= rows) continue;
        Vector sums = totals[r];
        if constexpr (IS_LONG) sums = {};
#pragma unroll
        for (int tap = 0; tap < COLUMNS; ++tap) {
          if (tap >= columns) break;
          const Sum weight = weights[(j - r) * WIDTH + tap];
#pragma unroll
          for (int i = 0; i < V; ++i) {
            const int element = LEAD + tap * STEP + i;
            sums[i] = fma(weight, window[element / V][element % V], sums[i]);
          }
        }
#pragma unroll
        for (int i = 0; i < V; ++i) totals[r][i] = IS_LONG ? totals[r][i] + sums[i] : sums[i];
      }
    }
  }
};
