// The end of a resampling kernel: normalising, encoding and storing its pixels.
#include "images.cuh"
#include "rules.cuh"
#include "staging.cuh"

FORMULA(interpolation) template <class Real> Real normalised(Real value, Real shift, Real gain);

template <class Real>
struct StoredChannel {
  Real fill, shift, gain;
};

// The encoder for elements that are only moved.
template <class T>
struct Verbatim {
  using Stored = T;
  using Real = T;
  int unused;
  DEVICE T operator()(T value) const { return value; }
};

// A thread's channels lie `apart` in the result, or `together`. Whole pixels of three are passed
// between lanes, so that each store is dense: as `triples` of elements, or as `words` of bytes.
enum class Packing { apart, together, triples, words };

// Narrow elements in rows that start inside a sector are STAGED in shared memory.
template <class Encode, int GROUP_, Packing PACKING_, bool STAGED_, bool NORMALISES>
struct alignas(16) Store {
  using Stored = typename Encode::Stored;
  using Real = typename Encode::Real;
  using Channel = StoredChannel<Real>;
  static constexpr int GROUP = GROUP_;
  static constexpr Packing PACKING = PACKING_;
  static constexpr bool STAGED = STAGED_;

  Channel all[GROUP];  // If there are more channels than a group, they are in a table.
  Encode encode;
  int height, width, channels, pixel_step, channel_step;

  // Channel c of the group that starts at `first`.
  DEVICE Channel channel(const Channel* table, int first, int c = 0) const {
    Channel found = all[c];
    if (table) found = table[first + c];
    return found;
  }

  DEVICE Stored finish(Real value, const Channel& own) const {
    if constexpr (NORMALISES) value = normalised(value, own.shift, own.gain);
    return encode(value);
  }
};

// Stores a column of pixels for each thread. A warp's columns are neighbours. If they are staged,
// so are the block's, and they fill a tile of up to ROWS x COLUMNS.
template <class Store, int ROWS, int COLUMNS>
struct Writer {
  using Stored = typename Store::Stored;
  using Pixel = Vec<typename Store::Real, Store::GROUP>;
  using Runs = StagedRuns<Stored>;
  static constexpr int GROUP = Store::GROUP;
  static constexpr int PLANES = Store::PACKING == Packing::apart ? GROUP : 1, STEP = GROUP / PLANES;

  const Store& result;
  typename Store::Channel own[GROUP];
  Pixel fill;
  Stored* column;
  uint32 row_step;
  int thread, lane, lanes;  // So many lanes of this warp have a column.
  Runs staged[PLANES];

  // The threads have columns from `left` to `right`, in the channels from `channel` of output k.
  DEVICE Writer(const Store& result, Stored* out, const typename Store::Channel* table, uint32 k,
                int channel, int top, int left, int right, int thread)
      : result(result),
        row_step(result.width * result.pixel_step),
        thread(thread),
        lane(thread % WARP_LANES),
        lanes(right - left - thread + lane) {
#pragma unroll
    for (int c = 0; c < GROUP; ++c) {
      own[c] = result.channel(table, channel, c), fill[c] = own[c].fill;
    }
    out += int64(k) * (result.channels * result.height * result.width);
    const uint32 pixel = uint32(top) * result.width + left + (Store::STAGED ? 0 : thread);
    column = pinned(out + (channel * result.channel_step + pixel * result.pixel_step));
    if constexpr (Store::STAGED) {
      __shared__ uint128 tiles[PLANES][Runs::chunks(ROWS, ROWS * COLUMNS * STEP)];
#pragma unroll
      for (int p = 0; p < PLANES; ++p) {
        Stored* corner = column + uint32(p * result.channel_step);
        staged[p] = Runs(tiles[p], corner, (right - left) * STEP, row_step);
      }
    }
  }

  // Every lane must call this. `row` counts from `top`.
  DEVICE void put(int row, const Pixel& pixel, bool is_wanted) const {
    Vec<Stored, GROUP> stored;
#pragma unroll
    for (int c = 0; c < GROUP; ++c) stored[c] = result.finish(pixel[c], own[c]);
    Stored* at = column + uint64(uint32(row)) * row_step;
    const bool is_own = is_wanted && lane < lanes;
    if constexpr (Store::STAGED) {
#pragma unroll
      for (int c = 0; c < GROUP; ++c) {
        if (is_own) staged[c / STEP].at(row, thread * STEP)[c % STEP] = stored[c];
      }
    } else if constexpr (Store::PACKING == Packing::words) {
      // Four lanes hold three words between them.
      const uint32 mine = __byte_perm(__byte_perm(stored[0], stored[1], 0x40), stored[2], 0x410);
      const uint32 next = __shfl_down_sync(ALL_LANES, mine, 1), place = lane % 4;
      const uint32 word = __byte_perm(mine, next, 0x654210 >> 4 * place);
      if (is_own && place < 3) *reinterpret_cast<uint32*>(at + place) = word;
    } else if constexpr (Store::PACKING == Packing::triples) {
      put_triples(at - 2 * lane, stored, is_wanted);
    } else if constexpr (Store::PACKING == Packing::together) {
      if (is_own) store(at, stored);
    } else {
#pragma unroll
      for (int c = 0; c < GROUP; ++c) {
        if (is_own) at[uint32(c * result.channel_step)] = stored[c];
      }
    }
  }

  // The whole block must call this, once it has put so many rows.
  DEVICE void flush(int rows) const {
    if constexpr (Store::STAGED) {
      __syncthreads();
#pragma unroll
      for (int p = 0; p < PLANES; ++p) staged[p].flush(rows);
      __syncthreads();
    }
  }

 private:
  // A lane stores the warp's elements lane, lane + 32 and lane + 64, which are one of each channel.
  DEVICE void put_triples(Stored* at, const Vec<Stored, GROUP>& stored, bool is_wanted) const {
    uint32 taken[3];
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      const int element = lane + WARP_LANES * ((lane + 3 - c) % 3);
      taken[c] = __shfl_sync(ALL_LANES, uint32(bits_as<Bits<Stored>>(stored[c])), element / 3);
    }
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const int element = lane + WARP_LANES * i, c = element % 3;
      const Bits<Stored> bits = c == 0 ? +taken[0] : c == 1 ? +taken[1] : +taken[2];
      if (is_wanted && element / 3 < lanes) at[WARP_LANES * i] = bits_as<Stored>(bits);
    }
  }
};
