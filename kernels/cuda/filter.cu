// filter2d, on flat rows, in which the channel count is only a distance. A block stages a strip of
// BAND output rows in shared memory, with its border, and each thread then sums a vector of each
// row across. A separable kernel is summed down as it is staged. A kernel that is too large for
// the strip or for the registers is taken a part at a time. A block takes several bands in turn,
// so that the rows which they share come from the L1 cache.
#include "filter_taps.cuh"
#include "runs.cuh"
#include "store.cuh"

// Up to this height a block takes one band. The loop would cost more registers than it is worth.
constexpr int SHORT_KERNEL = 5;

struct Filter {
  Divisor tiles_across, tiles_down, planes;
  int tile_height, tile_width;
  int top, left;  // The first output's window starts at this row and pixel.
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

// Sums a band into `totals`. The weights are (HEIGHT, WIDTH), or else the vectors down and across.
// read_part(row, column, use) calls use(read) for the part of the kernel that starts there.
template <class Kernel, class Sum, class Vector, class ReadPart>
DEVICE void sum_band(Vector (&totals)[FILTER_BAND], const Sum* weights, const Sum* weights_across,
                     int width, Vector (*strip)[FILTER_THREADS], ReadPart read_part) {
  const int element = threadIdx.x * Kernel::V;
  const bool stages = element < width + Kernel::LEAD + (Kernel::COLUMNS - 1) * Kernel::STEP;
#pragma unroll 1
  for (int column = 0; column < Kernel::ALL_COLUMNS; column += Kernel::COLUMNS) {
#pragma unroll 1
    for (int row = 0; row < (Kernel::SEPARABLE ? 1 : Kernel::ALL_ROWS); row += Kernel::ROWS) {
      if constexpr (Kernel::SEPARABLE) {
        Vector sums[FILTER_BAND] = {};
#pragma unroll 1
        for (int tap = 0; stages && tap < Kernel::ALL_ROWS; tap += Kernel::ROWS) {
          read_part(tap, column, [&](auto read) {
            Kernel::add_down(sums, weights + tap, Kernel::rows_from(tap), read);
          });
        }
        __syncthreads();
#pragma unroll
        for (int r = 0; r < FILTER_BAND; ++r) strip[r][threadIdx.x] = sums[r];
      } else {
        __syncthreads();
        if (stages) {
          read_part(row, column, [&](auto read) {
#pragma unroll
            for (int j = 0; j < Kernel::STRIP_ROWS; ++j) strip[j][threadIdx.x] = read(j);
          });
        }
      }
      __syncthreads();
      if (element >= width) continue;
      const Sum* part = Kernel::SEPARABLE ? weights_across : weights + row * Kernel::ALL_COLUMNS;
      const int rows = Kernel::rows_from(row), columns = Kernel::columns_from(column);
      Kernel::add_across(totals, part + column, rows, columns, strip);
    }
  }
}

// Levels are summed less their zero point if SHIFTS. With VECTORS the result's rows are whole ones.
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
  const int left = s.tiles_across.pop(k) * s.tile_width;
  const int tile_top = s.tiles_down.pop(k) * s.tile_height;
  const int bottom = min(tile_top + s.tile_height, result.height);
  const int length = result.width * STEP, width = min(length - left, s.tile_width);
  out = pinned(out + int64(k) * (result.height * length) + left);
  const int number = s.planes.pop(k), element = threadIdx.x * V;
  Plane plane = images.plane(planes, k, 0);
  plane.data += sizeof(In) * (number * plane.channel_step);
  const Sum zero = zero_point;
  const auto own = result.channel(channels, 0);  // All channels are normalised alike.
  const auto fill = [&](int channel) { return result.channel(channels, number + channel).fill; };
  const auto finish = [&](Sum total) {
    return result.finish(typename Store::Real(SHIFTS ? total + zero : total), own);
  };

#pragma unroll 1
  for (int top = tile_top; top < bottom; top += FILTER_BAND) {
    const auto read_part = [&](int row, int column, auto use) {
      const int first = left + (s.left + column) * STEP - Kernel::LEAD + element;
      read_rows<In, Kernel, BORDER>(plane, top + s.top + row, first, fill, [&](auto read) {
        use([&](int j) {
          Vector values = read(j);
#pragma unroll
          for (int i = 0; SHIFTS && i < V; ++i) values[i] -= zero;
          return values;
        });
      });
    };
    Vector totals[FILTER_BAND] = {};
    sum_band<Kernel>(totals, weights, weights_across, width, strip, read_part);
    if constexpr (!VECTORS) {
      __syncthreads();
#pragma unroll
      for (int r = 0; r < FILTER_BAND; ++r) strip[r][threadIdx.x] = totals[r];
      __syncthreads();
    }
#pragma unroll
    for (int r = 0; r < FILTER_BAND; ++r) {
      if (top + r >= bottom) break;
      auto* row = out + uint32((top + r) * length);
      if constexpr (VECTORS) {
        Vec<typename Store::Stored, V> stored;
#pragma unroll
        for (int i = 0; i < V; ++i) stored[i] = finish(totals[r][i]);
        if (element < width) store(row + element, stored);
      } else {
        store_run<V>(row, width, threadIdx.x, FILTER_THREADS, [&](uint32 first, auto& stored) {
#pragma unroll
          for (uint32 i = 0; i < sizeof stored / sizeof *row; ++i) {
            stored[i] = finish(strip[r][(first + i) / V][(first + i) % V]);
          }
        });
      }
    }
    if (Kernel::ALL_ROWS <= SHORT_KERNEL) break;
  }
}
