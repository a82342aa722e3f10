// filter2d, on flat rows, in which the channel count is only a distance. A block stages a strip of
// BAND output rows in shared memory, with its border, and each thread then sums a vector of each
// row across. A separable kernel is summed down as it is staged. A kernel that is too large for
// the strip or for the registers is taken a part at a time.
#include "runs.cuh"
#include "store.cuh"

constexpr int FILTER_THREADS = 128;
constexpr int FILTER_BAND = 8;

struct Filter {
  Divisor tiles_across, tiles_down, planes;
  int tile_width, top, left;  // The first output's window starts at this row and pixel.
};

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

// Calls use(read), where read(j) gives V elements of row `top + j`, from element `first` on.
// fill(channel) is the constant border.
template <class In, class Kernel, Border BORDER, class Fill, class Use>
DEVICE void read_rows(const Plane& plane, int top, int first, Fill fill, Use use) {
  using Sum = typename Kernel::Sum;
  constexpr int V = Kernel::V, STEP = Kernel::STEP, ROWS = FILTER_BAND + Kernel::ROWS - 1;
  using Vector = Run<In, V>;
  const auto converted = [](const Vector& run) {
    Vec<Sum, V> values;
#pragma unroll
    for (int i = 0; i < V; ++i) values[i] = run.template at<Sum>(i);
    return values;
  };
  const In* data = reinterpret_cast<const In*>(plane.data);
  const int spare = plane.width * STEP - first - V;
  if (top >= 0 && top + ROWS <= plane.height && first >= 0 && spare >= 0) {
    const In* corner = pinned(data + (top * plane.row_step + first));
    const auto row = [&](int j) { return corner + uint32(j * plane.row_step); };
    if (Vector::is_aligned(corner, plane.row_step)) {
      return use([&](int j) { return converted(Vector::aligned(row(j))); });
    }
    if (first >= V && spare >= V) {
      return use([&](int j) { return converted(Vector::skewed(row(j))); });
    }
  }
  constexpr bool FILLS = BORDER == Border::constant;
  int rows[ROWS], offsets[V];
  bool is_shown[V];
  Sum fills[V];
  BorderMap<BORDER>{plane.height}.pixels(top, rows);
#pragma unroll
  for (int i = 0; i < V; ++i) {
    const int pixel = floor_quotient(first + i, STEP), channel = first + i - pixel * STEP;
    int mapped[1];
    BorderMap<BORDER>{plane.width}.pixels(pixel, mapped);
    offsets[i] = mapped[0] * STEP + channel, is_shown[i] = mapped[0] == pixel;
    fills[i] = FILLS ? fill(channel) : 0;
  }
  use([&](int j) {
    Vec<Sum, V> values;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      values[i] = cast<Sum>(data[uint32(rows[j] * plane.row_step + offsets[i])]);
      if (FILLS && !(is_shown[i] && rows[j] == top + j)) values[i] = fills[i];
    }
    return values;
  });
}

// The weights are (HEIGHT, WIDTH) and null, or else the vectors down and across. Levels are summed
// less their `zero` if SHIFTS. With VECTORS the result's rows are whole vectors.
template <class In, class Kernel, Border BORDER, bool SHIFTS, bool VECTORS, class Images,
          class Store>
__global__ void __launch_bounds__(FILTER_THREADS, 1)
    filter(typename Store::Stored* __restrict__ out,
           const typename Store::Channel* __restrict__ channels, const Store result,
           const Plane* __restrict__ planes, const Images images,
           const typename Kernel::Sum* __restrict__ weights,
           const typename Kernel::Sum* __restrict__ weights_across, const int zero_point,
           const Filter s) {
  using Sum = typename Kernel::Sum;
  using Vector = typename Kernel::Vector;
  constexpr int V = Kernel::V, STEP = Kernel::STEP;
  __shared__ Vector strip[Kernel::STRIP_ROWS][FILTER_THREADS];

  uint32 k = blockIdx.x;
  const int left = s.tiles_across.pop(k) * s.tile_width, top = s.tiles_down.pop(k) * FILTER_BAND;
  const int length = result.width * STEP, width = min(length - left, s.tile_width);
  const int height = min(result.height - top, FILTER_BAND), element = threadIdx.x * V;
  out = pinned(out + int64(k) * (result.height * length) + (top * length + left));
  const int number = s.planes.pop(k);
  Plane plane = images.plane(planes, k, 0);
  plane.data += sizeof(In) * (number * plane.channel_step);
  const Sum zero = zero_point;

  // Calls use(read) for the rows and columns of the part of the kernel that starts here.
  const auto read_part = [&](int row, int column, auto use) {
    const int first = left + (s.left + column) * STEP - Kernel::LEAD + element;
    const auto fill = [&](int channel) { return result.channel(channels, number + channel).fill; };
    read_rows<In, Kernel, BORDER>(plane, top + s.top + row, first, fill, [&](auto read) {
      use([&](int j) {
        Vector values = read(j);
#pragma unroll
        for (int i = 0; SHIFTS && i < V; ++i) values[i] -= zero;
        return values;
      });
    });
  };
  const bool stages = element < width + Kernel::LEAD + (Kernel::COLUMNS - 1) * STEP;
  Vector totals[FILTER_BAND] = {};
#pragma unroll 1
  for (int column = 0; column < Kernel::ALL_COLUMNS; column += Kernel::COLUMNS) {
#pragma unroll 1
    for (int row = 0; row < (Kernel::SEPARABLE ? 1 : Kernel::ALL_ROWS); row += Kernel::ROWS) {
      if (row || column) __syncthreads();
      if constexpr (Kernel::SEPARABLE) {
        Vector sums[FILTER_BAND] = {};
#pragma unroll 1
        for (int tap = 0; stages && tap < Kernel::ALL_ROWS; tap += Kernel::ROWS) {
          read_part(tap, column, [&](auto read) {
            Kernel::add_down(sums, weights + tap, Kernel::rows_from(tap), read);
          });
        }
#pragma unroll
        for (int r = 0; r < FILTER_BAND; ++r) strip[r][threadIdx.x] = sums[r];
      } else if (stages) {
        read_part(row, column, [&](auto read) {
#pragma unroll
          for (int j = 0; j < Kernel::STRIP_ROWS; ++j) strip[j][threadIdx.x] = read(j);
        });
      }
      __syncthreads();
      if (element >= width) continue;
      const Sum* part = Kernel::SEPARABLE ? weights_across : weights + row * Kernel::ALL_COLUMNS;
      Kernel::add_across(totals, part + column, Kernel::rows_from(row),
                         Kernel::columns_from(column), strip);
    }
  }

  const auto own = result.channel(channels, 0);  // All channels are normalised alike.
  const auto finish = [&](Sum total) {
    return result.finish(typename Store::Real(SHIFTS ? total + zero : total), own);
  };
  if constexpr (!VECTORS) {  // The strip deals the elements out anew, so that stores are dense.
    __syncthreads();
#pragma unroll
    for (int r = 0; r < FILTER_BAND; ++r) strip[r][threadIdx.x] = totals[r];
    __syncthreads();
  }
#pragma unroll
  for (int r = 0; r < FILTER_BAND; ++r) {
    if (r >= height) break;
    Vec<typename Store::Stored, V> stored;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      const int dealt = i * FILTER_THREADS + threadIdx.x;
      if constexpr (VECTORS) stored[i] = finish(totals[r][i]);
      else if (dealt < width) out[r * length + dealt] = finish(strip[r][dealt / V][dealt % V]);
    }
    if (VECTORS && element < width) store(out + uint32(r * length + element), stored);
  }
}
