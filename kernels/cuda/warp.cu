// The warps, remap and nearest resize. A block makes a group of channels of a tile that is 32
// pixels wide and up to as high, so that a rotated tile's reads stay in the L1 cache. Lanes lie
// along a row, and each thread walks down a column. A block that stages its result has its warps
// side by side instead, so that it stores longer runs.
#include "sampler.cuh"
#include "store.cuh"

constexpr int MAX_STAGED_ROWS = 16;

// A filter that widens has a shared table for TILE_THREADS.
template <class Sampler, class Store>
constexpr int MOST_THREADS = Store::STAGED && !Sampler::WIDENS ? BLOCK_THREADS : TILE_THREADS;

// Puts rows from `first` on, if the whole warp's need no border. Returns whether it did.
template <class Sampler, class Walk, class Put>
DEVICE bool put_inside(const Sampler& sampler, const Walk& walk, int first, Put put) {
  constexpr int BATCH = Sampler::BATCH;
  Point<float> points[BATCH];
  bool is_inside = true;
#pragma unroll
  for (int i = 0; i < BATCH; ++i) {
    is_inside &= walk.find(first + i, points[i]);
    if (!Walk::IS_STRAIGHT || i == 0 || i == BATCH - 1) is_inside &= sampler.surrounds(points[i]);
  }
  if (!__all_sync(ALL_LANES, is_inside)) return false;
  typename Sampler::Pixel pixels[BATCH];
#pragma unroll
  for (int i = 0; i < BATCH; ++i) pixels[i] = sampler.inside(points[i]);
#pragma unroll
  for (int i = 0; i < BATCH; ++i) put(first + i, pixels[i]);
  return true;
}

template <class Sampler, class Walk, class Pixel>
DEVICE Pixel sample(const Sampler& sampler, const Walk& walk, int row, const Pixel& fill) {
  typename Sampler::Spot spot;
  bool is_found = false;
  if constexpr (Sampler::TAKES_POINTS) {
    Point<float> point;
    is_found = walk.find(row, point) && sampler.accepts(point);
    spot = sampler.spot(point);
  }
  if (!is_found) {
    const Vec<double, 2> at = walk.exact(row);
    if (!is_below<1024>(at[0]) || !is_below<1024>(at[1])) return fill;
    spot = sampler.spot(at[0], at[1]);
  }
  return sampler.anywhere(spot, fill);
}

template <class Sampler, class Walk, class Writer>
DEVICE void put_column(const Sampler& sampler, const Walk& walk, int rows, const Writer& writer) {
  const auto put = [&](int row, const auto& pixel) { writer.put(row, pixel, row < rows); };
#pragma unroll 1
  for (int first = 0; first < rows; first += Sampler::BATCH) {
    if constexpr (Sampler::TAKES_POINTS) {
      if (put_inside(sampler, walk, first, put)) continue;
    }
#pragma unroll 1
    for (int row = first; row < min(first + Sampler::BATCH, rows); ++row) {
      put(row, sample(sampler, walk, row, writer.fill));
    }
  }
}

template <class Sampler, class Coordinates, class Images, class Store>
__global__ void __launch_bounds__((MOST_THREADS<Sampler, Store>), 1)
    warp(typename Store::Stored* __restrict__ out,
         const typename Store::Channel* __restrict__ channels, const Store result,
         const Plane* __restrict__ planes, const Images images,
         const typename Coordinates::Entry* __restrict__ table,
         const typename Coordinates::Entry* __restrict__ second_table,
         const Coordinates coordinates, const Warp s) {
  constexpr int BANDS = Store::STAGED ? 1 : TILE_THREADS / WARP_LANES;
  const int columns = Store::STAGED ? blockDim.x : WARP_LANES;
  const int thread = Store::STAGED ? threadIdx.x : threadIdx.x % WARP_LANES;
  const int band = Store::STAGED ? 0 : threadIdx.x / WARP_LANES;
  uint32 k = blockIdx.x;
  const int channel = s.groups.pop(k) * Store::GROUP;
  const int left = s.tiles_across.pop(k) * columns;
  const int right = Store::STAGED ? min(left + columns, result.width) : result.width;
  const int top = (s.tiles_down.pop(k) * BANDS + band) * s.thread_rows;
  if (top >= result.height) return;

  const int x = min(left + thread, right - 1), rows = min(result.height - top, s.thread_rows);
  const Column column{s.shares_placement ? 0 : k, x, top, s.thread_rows - 1};
  k *= s.block_outputs;
  const auto plane = [&](int number) { return images.plane(planes, k, number); };
  const auto walk =
      coordinates.template walk<Sampler::NEAREST>(table, second_table, column, plane(0));
  double x_step = 1, y_step = 1;
  if constexpr (Sampler::WIDENS) x_step = walk.filter_step(0), y_step = walk.filter_step(1);

#pragma unroll 1
  for (const uint32 stop = min(int(k) + s.block_outputs, s.outputs); k < stop; ++k) {
    const Sampler sampler(plane, channel, x_step, y_step, s);
    const Writer<Store, MAX_STAGED_ROWS, MOST_THREADS<Sampler, Store>> writer(
        result, out, channels, k, channel, top, left, right, thread);
    if (!Store::STAGED || writer.lanes > 0) put_column(sampler, walk, rows, writer);
    writer.flush(rows);
  }
}
