// The pass down of resize. It sums a strip of columns into BAND output rows, in shared memory.
//
// A thread loads a run of elements from each source row once, for all the outputs that weigh that
// row. The whole block has the same weights, so skipping one is a uniform branch.
#include "footprints.cuh"
#include "runs.cuh"

constexpr int RESIZE_THREADS = 128;
constexpr int BAND = 4;
constexpr int ROW_SLOTS = 64;
constexpr int MAX_ROW_BATCH = 8;  // Up to so many rows overlap their loads.

// Some source rows, and what each weighs in the outputs of a band. The last row is repeated,
// without weight, to the end of its batch.
template <class Weights>
struct RowTable {
  Weights weights;
  alignas(16) int offsets[ROW_SLOTS];
};

template <class Sum>
struct Strip {
  static constexpr int ELEMENTS = 4096 / sizeof(Sum);
  Vec<Sum, BAND> columns[ELEMENTS + ELEMENTS / 8];

  // The gaps put the runs of neighbouring threads in different banks.
  DEVICE Vec<Sum, BAND>& operator[](uint32 element) { return columns[element + element / 8]; }
};

// If OPACITY is not 0, each so many elements are a pixel whose last is its opacity.
template <class In, class Sum, int OPACITY>
struct FloatWeights {
  using Total = Sum;
  static constexpr int ROWS = 1;  // add() takes so many.
  Vec<Sum, BAND> slots[ROW_SLOTS];

  template <class Footprint> static DEVICE Sum of(const Footprint& footprint, int row) {
    return footprint.weight(row);
  }
  DEVICE void set(int slot, int r, Sum weight) { slots[slot][r] = weight; }

  template <int V> DEVICE void add(int slot, const Run<In, V>* run, Total (&sums)[V][BAND]) const {
    const Vec<Sum, BAND> weights = slots[slot];
    Sum values[V];
#pragma unroll
    for (int i = 0; i < V; ++i) values[i] = run->template at<Sum>(i);
    if constexpr (OPACITY > 0) {
#pragma unroll
      for (int i = 0; i < V; ++i) {
        if (i % OPACITY < OPACITY - 1) values[i] *= values[i - i % OPACITY + OPACITY - 1];
      }
    }
#pragma unroll
    for (int r = 0; r < BAND; ++r) {
      if (weights[r] == 0) continue;  // This also keeps out a NaN or an infinity.
#pragma unroll
      for (int i = 0; i < V; ++i) sums[i][r] = fma(weights[r], values[i], sums[i][r]);
    }
  }
};

// Adds two int16 `weights` times the first two `bytes`, or if HIGH the last two.
template <bool HIGH> DEVICE int add_pair(int sum, uint32 weights, uint32 bytes) {
#ifdef __CUDA_ARCH__
  if constexpr (HIGH) asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weights), "r"(bytes));
  else asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weights), "r"(bytes));
  return sum;
#else
  bytes >>= 16 * HIGH;
  return sum + int16(weights) * uint8(bytes) + int16(weights >> 16) * uint8(bytes >> 8);
#endif
}

// Bytes are summed exactly, two rows to an instruction, under weights whose peak is 2^14.
// Rounding those moves a result by at most 0.07 of a level, and a flat image not at all.
struct PairWeights {
  using Total = int;
  static constexpr int ROWS = 2;
  Vec<int16, 2 * BAND> pairs[ROW_SLOTS / 2];

  template <class Footprint> static DEVICE float of(const Footprint& footprint, int row) {
    return rint(footprint.weight(row) * (0x1p14f * fmax(float(footprint.step), 1.0f)));
  }
  DEVICE void set(int slot, int r, float weight) {
    pairs[slot / 2][2 * r + slot % 2] = int(weight);
  }

  template <int V>
  DEVICE void add(int slot, const Run<uint8, V>* runs, int (&sums)[V][BAND]) const {
    const auto weights = load<BAND>(reinterpret_cast<const uint32*>(pairs + slot / 2));
    uint32 bytes[V / 2];
#pragma unroll
    for (int i = 0; i < V / 2; ++i) {
      bytes[i] = __byte_perm(runs[0].words[i / 2], runs[1].words[i / 2], i % 2 ? 0x7362 : 0x5140);
    }
#pragma unroll
    for (int r = 0; r < BAND; ++r) {
      if (weights[r] == 0) continue;
#pragma unroll
      for (int i = 0; i < V; i += 2) {
        sums[i][r] = add_pair<false>(sums[i][r], weights[r], bytes[i / 2]);
        sums[i + 1][r] = add_pair<true>(sums[i + 1][r], weights[r], bytes[i / 2]);
      }
    }
  }
};

// One turn of the pass: `slots` rows of the table. Unless it `continues`, it starts the strip anew.
template <class Weights, class Sum>
struct Pass {
  const RowTable<Weights>& rows;
  int slots;
  bool continues;
  Strip<Sum>& strip;

  // Sums a run of V elements into the strip. fetch(use) calls use(read), where read(offset) gives
  // a row's run, so that the way to read is chosen once for a batch of rows.
  template <class In, int V, class Fetch> DEVICE void sum(uint32 element, Fetch fetch) const {
    constexpr int BATCH = sizeof(Run<In, V>) == 8 ? MAX_ROW_BATCH : 4;
    typename Weights::Total sums[V][BAND] = {};
#pragma unroll 1
    for (int slot = 0; slot < slots; slot += BATCH) {
      const auto offsets = load<BATCH>(rows.offsets + slot);
      Run<In, V> runs[BATCH];
      fetch([&](auto read) {
#pragma unroll
        for (int j = 0; j < BATCH; ++j) runs[j] = read(offsets[j]);
      });
#pragma unroll
      for (int j = 0; j < BATCH; j += Weights::ROWS) {
        if (j && slot + j >= slots) break;
        rows.weights.add(slot + j, runs + j, sums);
      }
    }
#pragma unroll
    for (int i = 0; i < V; ++i) {
      // A run of a power of two lies between two gaps.
      auto& column = V & (V - 1) ? strip[element + i] : (&strip[element])[i];
      Vec<Sum, BAND> own = {};
      if (continues) own = column;
#pragma unroll
      for (int r = 0; r < BAND; ++r) own[r] = continues ? own[r] + sums[i][r] : Sum(sums[i][r]);
      column = own;
    }
  }
};

// Rows as they lie in memory, whatever their channels. N of those are resampled across.
template <class In, class Sum, int N_, bool ALPHA>
struct FlatRows {
  static constexpr bool IS_GATHERED = false, FINITE = !is_float<In>;
  static constexpr bool IS_PAIRED = is_same<In, uint8> && is_same<Sum, float> && !ALPHA;
  using Weights = Either<IS_PAIRED, PairWeights, FloatWeights<In, Sum, ALPHA * N_>>;
  static constexpr int N = N_, NARROW = sizeof(In) == 8 ? 2 : 4;
  static constexpr int WIDE = sizeof(In) <= 2 && sizeof(Sum) == 4 ? 8 : NARROW;
  const In* data;
  int row_step, step, spare, height, length;

  // A pixel has `spare` more elements that belong to another plane, and that are summed too.
  DEVICE FlatRows(const Plane& plane, int channel, int spare)
      : data(pinned(reinterpret_cast<const In*>(plane.data) + channel * plane.channel_step)),
        row_step(plane.row_step),
        step(N > 1 ? N : plane.pixel_step),
        spare(spare),
        height(plane.height),
        length(end(plane.width)) {}

  // The element of a row at which a strip starts, and the one after its last.
  DEVICE int start(int first_pixel) const { return first_pixel * step & -WIDE; }
  DEVICE int end(int stop_pixel) const { return (stop_pixel - 1) * step + N + spare; }
  DEVICE int most_pixels() const { return (Strip<Sum>::ELEMENTS - WIDE) / step; }

  // Short strips take narrow runs, which keep more threads busy.
  DEVICE void sum(int first_pixel, int stop_pixel, const Pass<Weights, Sum>& pass) const {
    const int first = start(first_pixel), count = end(stop_pixel) - first;
    if (NARROW == WIDE || count <= NARROW * RESIZE_THREADS) sum_runs<NARROW>(first, count, pass);
    else sum_runs<WIDE>(first, count, pass);
  }

 private:
  template <int V>
  DEVICE void sum_runs(int first, int count, const Pass<Weights, Sum>& pass) const {
    using Vector = Run<In, V>;
    const bool is_aligned = Vector::is_aligned(data, row_step);
#pragma unroll 1
    for (int element = threadIdx.x * V; element < count; element += RESIZE_THREADS * V) {
      // Vectors may reach into the next row or the last one, but not out of the image.
      const int column = first + element, before = pass.rows.offsets[0] + column;
      const int after =
          (height - 1) * row_step - pass.rows.offsets[pass.slots - 1] + length - column;
      const In* top = pinned(data + column);
      pass.template sum<In, V>(element, [&](auto use) {
        if (is_aligned && after >= V) {
          use([&](uint32 row) { return Vector::aligned(top + row); });
        } else if (before >= V && after >= 2 * V) {
          use([&](uint32 row) { return Vector::skewed(top + row); });
        } else {
          use([&](uint32 row) { return Vector::partial(top + row, length - column); });
        }
      });
    }
  }
};

// A few of many channels, or with ALPHA one channel and the opacity, a pixel for each thread.
template <class In, class Sum, int N_, bool ALPHA>
struct GatheredRows {
  static constexpr bool IS_GATHERED = true, FINITE = !is_float<In>;
  using Weights = FloatWeights<In, Sum, ALPHA * N_>;
  static constexpr int N = N_, step = N;
  const In* data;
  int pixel_step, channel_step;

  // The opacity lies `to_opacity` channels on.
  DEVICE GatheredRows(const Plane& plane, int channel, int to_opacity)
      : data(pinned(reinterpret_cast<const In*>(plane.data) + channel * plane.channel_step)),
        pixel_step(plane.pixel_step),
        channel_step(to_opacity * plane.channel_step) {}

  DEVICE int start(int first_pixel) const { return first_pixel * N; }
  DEVICE int most_pixels() const { return Strip<Sum>::ELEMENTS / N; }

  DEVICE void sum(int first_pixel, int stop_pixel, const Pass<Weights, Sum>& pass) const {
#pragma unroll 1
    for (int pixel = threadIdx.x; pixel < stop_pixel - first_pixel; pixel += RESIZE_THREADS) {
      const In* top = pinned(data + (first_pixel + pixel) * pixel_step);
      pass.template sum<In, N>(pixel * N, [&](auto use) {
        use([&](uint32 row) {
          Vec<In, N> own;
          if constexpr (ALPHA) own = {{top[row], top[row + channel_step]}};
          else own = load<N>(top + row);
          return Run<In, N>::gathered([&](int i) { return own[i]; });
        });
      });
    }
  }
};
