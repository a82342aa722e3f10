// One pass of a reduction. The lanes of a block share a result's elements and then combine their
// totals in a tree. If that leaves the GPU idle, several blocks share them, and a further pass
// combines what they wrote. No step is atomic, so the order of all arithmetic is fixed.
#include "runtimes.cuh"
#include "staging.cuh"

enum class Reduction { sum, sum_sqr, product, min, max };

constexpr int REDUCE_BATCH = 4;  // A thread has so many loads in flight.

// Integer totals are unsigned wherever they may wrap.
template <Reduction MODE, class T> DEVICE T combine(T a, T b) {
  if constexpr (MODE == Reduction::min) return smaller(a, b);
  else if constexpr (MODE == Reduction::max) return larger(a, b);
  else if constexpr (MODE == Reduction::product) return a * b;
  else return a + b;
}

// The elements of one batch are combined as Part, which may be narrower than Total.
template <Reduction MODE_, class Part_, class Total_, bool QUANTIZED, bool GUARDED>
struct Steps {
  static constexpr Reduction MODE = MODE_;
  using Part = Part_;
  using Total = Total_;
  Total identity;
  Part zero, scale;
  Guard guard;

  DEVICE Part lift(Part x, bool& unsafe) const {
    if constexpr (QUANTIZED) x -= zero;
    if constexpr (GUARDED) unsafe |= guard.unsafe(x);
    if constexpr (QUANTIZED && MODE == Reduction::product) x *= scale;
    return MODE == Reduction::sum_sqr ? x * x : x;
  }
};

// The four ways to store a total, which is first read as an Exact.

template <class Total>
struct KeepTotal {
  using Stored = Total;
  int unused;
  DEVICE Total operator()(Total total, int*) const { return total; }
};

// A product of integers is a float, and is reported where that may have been rounded.
template <class Stored_, class Exact, bool MEAN>
struct IntegerOfTotal {
  using Stored = Stored_;
  int64 count;
  DEVICE Stored operator()(Exact total, int* overflowed) const {
    if constexpr (is_float<Exact>) {
      if (overflowed && fabs(double(total)) >= 0x1p53) *overflowed = 1;
    }
    return saturated<Stored>(MEAN ? total / Exact(count) : total);
  }
};

// For a quantized result with the scale of the input.
template <class Stored_, Rounding ROUNDING, bool MEAN>
struct LevelOfTotal {
  using Stored = Stored_;
  int64 count, zero, low, high;
  DEVICE Stored operator()(int64 total, int* overflowed) const {
    if (overflowed && total != int32(total)) *overflowed = 1;
    if constexpr (MEAN) total = rounded_quotient<ROUNDING>(total, count);
    return Stored(clamp(total, low - zero, high - zero) + zero);
  }
};

template <class Encode, class Exact, bool MEAN>
struct EncodeTotal {
  using Stored = typename Encode::Stored;
  double count, unit;
  Encode encode;
  int integers;  // A product of integers is NaN only where an overflow met a zero.
  DEVICE Stored operator()(Exact total, int*) const {
    const double value = (MEAN ? double(total) / count : double(total)) * unit;
    return encode(integers && value != value ? 0 : value);
  }
};

// Two axes of the input, counted together.
struct AxisPair {
  int64 outer_step, inner_step;
  Divisor inner;

  DEVICE int64 offset(uint32 index) const {
    const uint32 place = inner.pop(index);
    return index * outer_step + place * inner_step;
  }
};

struct Pass {
  AxisPair kept, reduced;
  int64 slab_step;        // Slabs lie along a third kept axis, outside all others.
  Divisor slab;           // A slab has so many results.
  Divisor parts;          // So many blocks share a result.
  Divisor neighbours;     // These are lanes if vectors lie ALONG the reduced axis, else columns.
  int lanes, columns;     // A block has `lanes` threads for each of `columns` results.
  uint32 results, loads;  // Both are counted in vectors.
  int tail;               // A last row that is not whole has so many elements.
};

// Combines BATCH vectors, `gap` apart on the reduced axes, into the totals.
template <int BATCH, int V, int RESULTS, class Step, class In>
DEVICE void accumulate(typename Step::Total (&totals)[RESULTS], const Step& step, const In* first,
                       const AxisPair& reduced, uint32 index, uint32 gap, bool& unsafe) {
  typename Step::Part parts[RESULTS];
#pragma unroll
  for (int b = 0; b < BATCH; ++b) {
    const auto values = load_as<typename Step::Part, V>(first + reduced.offset(index + b * gap));
#pragma unroll
    for (int v = 0; v < V; ++v) {
      auto& part = parts[v % RESULTS];
      const auto term = step.lift(values[v], unsafe);
      part = b || v >= RESULTS ? combine<Step::MODE>(part, term) : term;
    }
  }
#pragma unroll
  for (int v = 0; v < RESULTS; ++v) {
    totals[v] = combine<Step::MODE, typename Step::Total>(totals[v], parts[v]);
  }
}

// Loads V elements at a time. The result is (outer kept, parts, inner kept) in memory.
template <class In, int V, bool ALONG, class Step, class Finish>
__global__ void __launch_bounds__(BLOCK_THREADS)
    reduce(const In* __restrict__ in, typename Finish::Stored* __restrict__ out, int* overflowed,
           const Step step, const Finish finish, const Pass s) {
  using Total = typename Step::Total;
  constexpr Reduction MODE = Step::MODE;
  constexpr int RESULTS = ALONG ? 1 : V;

  uint32 group = blockIdx.x, slow = threadIdx.x;
  const int part = s.parts.pop(group), fast = s.neighbours.pop(slow);
  const int lane = ALONG ? fast : slow, column = ALONG ? slow : fast;
  uint32 kept = group * s.columns + column;
  const bool works = lane < s.lanes && column < s.columns && kept < s.results;

  Total totals[RESULTS];
#pragma unroll
  for (int v = 0; v < RESULTS; ++v) totals[v] = step.identity;
  if (works) {
    uint32 slab = kept;
    const int64 within = s.kept.offset(s.slab.pop(slab));
    const In* first = pinned(in + slab * s.slab_step + within);
    const uint32 gap = s.lanes * s.parts.size, count = s.loads;
    uint32 index = part * s.lanes + lane;
    bool unsafe = false;
#pragma unroll 1
    for (; index + (REDUCE_BATCH - 1) * gap < count; index += REDUCE_BATCH * gap) {
      accumulate<REDUCE_BATCH, V>(totals, step, first, s.reduced, index, gap, unsafe);
    }
#pragma unroll 1
    for (; index < count; index += gap)
      accumulate<1, V>(totals, step, first, s.reduced, index, gap, unsafe);
    if (s.tail && part == 0 && lane == 0) {
#pragma unroll
      for (int v = 0; v < RESULTS; ++v) {
        if (kept * V + v >= s.tail) continue;
        const auto last = cast<typename Step::Part>(first[count * s.reduced.inner_step + v]);
        totals[v] = combine<MODE, Total>(totals[v], step.lift(last, unsafe));
      }
    }
    if (unsafe) *overflowed = 1;
  }

  __shared__ Total shared[RESULTS][BLOCK_THREADS + 1];  // The last column spreads the banks.
  for (int lanes = s.lanes; lanes > 1; lanes -= lanes / 2) {
    const int staying = lanes - lanes / 2,
              partner = threadIdx.x + staying * (ALONG ? 1 : s.columns);
#pragma unroll
    for (int v = 0; v < RESULTS; ++v) {
      if (lane >= staying && lane < lanes) shared[v][threadIdx.x] = totals[v];
    }
    __syncthreads();  // Each round writes other places than the one before reads.
#pragma unroll
    for (int v = 0; v < RESULTS; ++v) {
      if (works && lane + staying < lanes) totals[v] = combine<MODE>(totals[v], shared[v][partner]);
    }
  }

  const auto place = [&](uint32 outer) {
    const int inner = s.kept.inner.pop(outer);
    return out + ((int64(outer) * s.parts.size + part) * s.kept.inner.size + inner) * RESULTS;
  };
  if constexpr (sizeof(typename Finish::Stored) * RESULTS <= CHUNK_BYTES) {
    if (!works || lane) return;
    Vec<typename Finish::Stored, RESULTS> results;
#pragma unroll
    for (int v = 0; v < RESULTS; ++v) results[v] = finish(totals[v], overflowed);
    store(place(kept), results);
  } else {
    // A thread's results would take several stores, each to a part of a sector.
#pragma unroll
    for (int v = 0; v < RESULTS; ++v) {
      if (!lane) shared[v][column] = totals[v];
    }
    __syncthreads();
    const uint32 first = group * s.columns, count = min(s.columns, int(s.results - first)) * RESULTS;
#pragma unroll 1
    for (uint32 i = threadIdx.x; i < count; i += BLOCK_THREADS) {
      place(first + i / RESULTS)[i % RESULTS] = finish(shared[i % RESULTS][i / RESULTS], overflowed);
    }
  }
}

constexpr int ROWS_BYTES = 1 << 15;
constexpr int ROW_RUN = 8;  // So many elements are combined as a Part.

// The array is (slabs, layers, rows, terms, inner), and its layers and terms are reduced.
struct Rows {
  Divisor inner, lanes;  // With several lanes for a result, a block has a thread for each of them.
  Divisor blocks;        // A slab has so many.
  Divisor layer_chunks;  // Each layer has so much of the tile.
  int slabs, layers, rows, terms, block_rows;
};

// For short rows that start anywhere. A block loads whole rows as vectors, into shared memory.
template <class In, bool LAYERED, class Step, class Finish>
__global__ void __launch_bounds__(BLOCK_THREADS, 1)
    reduce_rows(const In* __restrict__ in, typename Finish::Stored* __restrict__ out,
                int* overflowed, const Step step, const Finish finish, const Rows s) {
  using Part = typename Step::Part;
  using Total = typename Step::Total;
  __shared__ uint128 tile[ROWS_BYTES / CHUNK_BYTES + 1];
  __shared__ Total totals[BLOCK_THREADS];
  uint32 slab = LAYERED ? blockIdx.x : 0;
  const int first = (LAYERED ? s.blocks.pop(slab) : blockIdx.x) * s.block_rows;
  const int rows = min(s.block_rows, s.rows - first), layers = LAYERED ? s.layers : 1;
  const int inner = s.inner.size, lanes = s.lanes.size, row_bytes = s.terms * inner * sizeof(In);
  const int64 layer_bytes = int64(s.rows) * row_bytes, size = layer_bytes * layers * s.slabs;
  const int64 start = layer_bytes * layers * slab + int64(first) * row_bytes;
  const auto skew = [&](int layer) { return uint32(start + layer * layer_bytes) % CHUNK_BYTES; };
  if constexpr (LAYERED) {
#pragma unroll 4
    for (int i = threadIdx.x; i < layers * int(s.layer_chunks.size); i += BLOCK_THREADS) {
      uint32 layer = i;
      const int byte = s.layer_chunks.pop(layer) * CHUNK_BYTES - int(skew(layer));
      if (byte < rows * row_bytes) stage_chunk(tile[i], in, start + layer * layer_bytes + byte, size);
    }
    __syncthreads();
  } else {
    stage(tile, in, start - skew(0), skew(0) + rows * row_bytes, size);
  }
  out += (int64(slab) * s.rows + first) * inner;

  bool unsafe = false;
#pragma unroll 1
  for (int i = threadIdx.x; i < rows * inner * lanes; i += BLOCK_THREADS) {
    uint32 row = i;
    const int lane = s.lanes.pop(row), column = s.inner.pop(row);
    Total total = step.identity;
#pragma unroll 1
    for (int layer = 0; layer < layers; ++layer) {
      const In* terms = reinterpret_cast<const In*>(tile + layer * s.layer_chunks.size) +
                        (skew(layer) / sizeof(In) + row * s.terms * inner + column);
      const auto term = [&](int k) { return step.lift(cast<Part>(terms[k * inner]), unsafe); };
#pragma unroll 1
      for (int k = lane; k < s.terms; k += ROW_RUN * lanes) {
        Part part = term(k);
#pragma unroll
        for (int j = 1; j < ROW_RUN; ++j) {
          if (k + j * lanes >= s.terms) break;
          part = combine<Step::MODE>(part, term(k + j * lanes));
        }
        total = combine<Step::MODE, Total>(total, part);
      }
    }
    if (lanes == 1) out[i] = finish(total, overflowed);
    else totals[i] = total;
  }
  if (unsafe) *overflowed = 1;
  if (lanes == 1) return;

  __syncthreads();
  if (int(threadIdx.x) >= rows * inner) return;
  Total total = totals[threadIdx.x * lanes];
#pragma unroll 1
  for (int k = 1; k < lanes; ++k) total = combine<Step::MODE>(total, totals[threadIdx.x * lanes + k]);
  out[threadIdx.x] = finish(total, overflowed);
}
