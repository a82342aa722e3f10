// resize. A block makes a group of channels of a tile, BAND rows at a time:
//
//     once:                    each thread weighs its output column, and one warp the tile's rows
//     for each band and plane:
//       for each strip:        as many source columns as shared memory holds, usually all
//         down:                sum the source rows, ROW_SLOTS at a time, into the strip
//         across:              each thread adds the taps that its column has in the strip
//
// Blocks are sized so that one strip is enough, but any box is right under any tiling.
#include "boxes.cuh"
#include "planes.cuh"
#include "store.cuh"
#include "strips.cuh"

constexpr int MAX_TILE_HEIGHT = WARP_LANES;

struct Resize {
  Divisor groups, tiles_across, tiles_down;
  int tile_height, tile_width;
  ChromaMap chroma_y, chroma_x;
  float transparent_below;
};

// An output's footprint on grid 0, which is the picture's, or on grid 1, which is the chroma's.
// One that shows no pixel gets that of its closest neighbour that does.
template <class Footprint>
DEVICE Footprint footprint_of(const BoxAxis& axis, double position, int grid, const ChromaMap& map,
                              int size) {
  const double step = axis.length / axis.shown;
  position = fmin(fmax(position, 0.0), axis.size);
  if (grid == 0) return Footprint::around(position, step, size);
  return Footprint::around(sample_centre(position, map.scale, map.shift, size), step * map.scale,
                           size);
}

// The source rows of a band. Filters that are not widened may leave rows out between them.
template <class Footprint>
struct BandRows {
  const Footprint* outputs;
  int first, taps, count;
  bool are_apart;

  DEVICE BandRows(const Footprint* outputs)
      : outputs(outputs), first(outputs->first), taps(outputs->stop - first) {
    count = outputs[BAND - 1].stop - first;
    are_apart = !Footprint::WIDENS && count > BAND * taps;
    if (are_apart) count = BAND * taps;
  }

  // Each thread fills one slot of the table, with the row that is `skipped` further on.
  template <class Weights>
  DEVICE void tabulate(int skipped, const Plane& plane, RowTable<Weights>& table) const {
    if (threadIdx.x >= min(count - skipped + MAX_ROW_BATCH - 1, ROW_SLOTS)) return;
    const int slot = min(skipped + int(threadIdx.x), count - 1);
    const int owner = are_apart ? slot / taps : 0;
    const int row = are_apart ? outputs[owner].first + slot - owner * taps : first + slot;
    table.offsets[threadIdx.x] = max(min(row, plane.height - 1), 0) * plane.row_step;
#pragma unroll 1
    for (int r = 0; r < BAND; ++r) {
      const bool weighs = are_apart ? r == owner : row >= outputs[r].first && row < outputs[r].stop;
      const bool is_repeat = slot < skipped + int(threadIdx.x);
      table.weights.set(threadIdx.x, r, weighs && !is_repeat ? Weights::of(outputs[r], row) : 0);
    }
  }
};

// So many blocks share a multiprocessor, which hides the pass across behind others' loads.
// Variants that hold more in registers ask for fewer, so that none of them spills.
template <class Source, class Footprint, class Images> constexpr int least_blocks() {
  if (sizeof(Footprint::offset) == 8) return 2;
  const bool is_lean = Source::PLANES == 1 && Source::Rows::Weights::ROWS == 2;
  return is_lean && is_same<Images, Batch<1>> ? 4 : 3;
}

template <class Source, class Footprint, class Boxes, class Images, class Store>
__global__ void __launch_bounds__(RESIZE_THREADS, least_blocks<Source, Footprint, Images>())
    resize(typename Store::Stored* __restrict__ out,
           const typename Store::Channel* __restrict__ channels, const Store result,
           const Plane* __restrict__ planes, const __grid_constant__ Images images,
           const Box* __restrict__ table, const Boxes boxes, const Resize s) {
  using Sum = typename Footprint::Sum;
  using Real = typename Store::Real;
  using RowWeights = typename Source::Rows::Weights;
  constexpr int GRIDS = Source::GRIDS, PLANES = Source::PLANES, N = Source::Rows::N;
  constexpr int KEPT_TAPS = 96 / sizeof(Sum) / GRIDS;
  __shared__ Strip<Sum> strip[1];
  __shared__ RowTable<RowWeights> row_table[1];
  __shared__ Sum column_weights[GRIDS][KEPT_TAPS * RESIZE_THREADS];
  __shared__ Footprint row_footprints[GRIDS][MAX_TILE_HEIGHT];
  __shared__ Vec<uint8, BAND> rows_shown[MAX_TILE_HEIGHT / BAND];
  __shared__ Sum row_inverses[GRIDS][MAX_TILE_HEIGHT];  // They make a row's weights sum to 1.
  __shared__ int spans[GRIDS][2];

  uint32 k = blockIdx.x;
  const int channel = s.groups.pop(k) * Store::GROUP, thread = threadIdx.x;
  const int left = s.tiles_across.pop(k) * s.tile_width, top = s.tiles_down.pop(k) * s.tile_height;
  const int width = min(result.width - left, s.tile_width);
  const int height = min(result.height - top, s.tile_height);
  const auto plane = [&](int number) { return images.plane(planes, k, number); };

  // The last warp takes the rows, as it is the least likely to have columns.
  const int own_row = thread - (RESIZE_THREADS - WARP_LANES);
  const bool has_row = own_row >= 0 && own_row < s.tile_height;
  Weights<Footprint, KEPT_TAPS, RESIZE_THREADS> across[GRIDS] = {};
  bool is_column_shown = false;
  if (thread < width || has_row) {
    BoxAxis axes[2];
    boxes.axes(table, k, plane(0), axes);
    if (thread < width) {
      const double x = axes[1].position(left + thread);
      is_column_shown = axes[1].shows(left + thread, x);
#pragma unroll
      for (int g = 0; g < GRIDS; ++g) {
        const int size = plane(g).width;
        across[g].build(footprint_of<Footprint>(axes[1], x, g, s.chroma_x, size),
                        column_weights[g]);
        if (thread == 0) spans[g][0] = max(across[g].first, 0);
        if (thread == width - 1) spans[g][1] = min(across[g].stop, size);
      }
    }
    if (has_row) {
      const double y = axes[0].position(top + own_row);
      rows_shown[own_row / BAND][own_row % BAND] = axes[0].shows(top + own_row, y);
#pragma unroll 1
      for (int g = 0; g < GRIDS; ++g) {
        const auto own = footprint_of<Footprint>(axes[0], y, g, s.chroma_y, plane(g).height);
        row_footprints[g][own_row] = own;
        row_inverses[g][own_row] = 1 / own.total([&](int i) { return RowWeights::of(own, i); });
      }
    }
  }
  __syncthreads();

#pragma unroll 1
  for (int row = 0; row < height; row += BAND) {
    const Vec<uint8, BAND> shown = rows_shown[row / BAND];
    Real values[BAND][PLANES * N] = {};
    bool is_summed = false;  // The strip already holds this plane, beside the last one.
#pragma unroll 1
    for (int p = 0; p < PLANES && bits_as<uint32>(shown); ++p) {
      const int g = GRIDS > 1 && p > 0, first = spans[g][0], stop = spans[g][1];
      const auto rows = Source::rows(plane, p - is_summed, channel, result.channels);
      const BandRows<Footprint> band(row_footprints[g] + row);
      auto own = across[0];
      if (g) own = across[GRIDS - 1];
      Vec<Sum, BAND> sums[N] = {};
#pragma unroll 1
      for (int from = first, to; from < stop; from = to) {
        to = min(from + rows.most_pixels(), stop);
#pragma unroll 1
        for (int slot = 0; slot < band.count && !is_summed; slot += ROW_SLOTS) {
          band.tabulate(slot, plane(g), *row_table);
          __syncthreads();
          rows.sum(from, to, {*row_table, min(band.count - slot, ROW_SLOTS), slot > 0, *strip});
          __syncthreads();
        }
        // Taps beyond the image read its edge, so they belong to the first strip or the last.
        const int low = from == first ? own.first : max(own.first, from);
        const int high = to == stop ? own.stop : min(own.stop, to);
        const int start = rows.start(from) - is_summed;
        own.template for_each<2>(low, high, [&](int pixel, Sum weight) {
          if (!Source::Rows::FINITE && weight == 0) return;
          if constexpr (!Footprint::WIDENS) pixel = max(min(pixel, to - 1), from);
#pragma unroll
          for (int c = 0; c < N; ++c) {
            const Vec<Sum, BAND> column = (*strip)[pixel * rows.step - start + c];
#pragma unroll
            for (int r = 0; r < BAND; ++r) sums[c][r] = fma(weight, column[r], sums[c][r]);
          }
        });
      }
      if constexpr (GRIDS > 1) is_summed = rows.spare && stop - first <= rows.most_pixels();
#pragma unroll
      for (int i = 0; i < BAND * PLANES * N; ++i) {
        const int r = i % BAND, c = i / BAND;
        if (c / N == p)
          values[r][c] = Real(sums[c % N][r] * (own.inverse * row_inverses[g][row + r]));
      }
    }
    const bool has_columns = thread - thread % WARP_LANES < width;
    if (!has_columns && !Store::STAGED) continue;
    const int colours = result.channels - 1 - channel;  // So many come before any opacity.
    const int skipped = Store::STAGED ? row : 0;  // The writer stages one band at a time.
    const Writer<Store, BAND, RESIZE_THREADS> writer(result, out, channels, k, channel,
                                                     top + skipped, left, left + width, thread);
#pragma unroll
    for (int r = 0; r < BAND && has_columns; ++r) {
      auto pixel = Source::template pixel<Store::GROUP>(values[r], colours, s.transparent_below);
      if (!is_column_shown || !shown[r]) pixel = writer.fill;
      writer.put(row - skipped + r, pixel, row + r < height);
    }
    writer.flush(min(height - row, BAND));
  }
}
