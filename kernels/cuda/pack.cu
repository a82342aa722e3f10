// Copies an operand into the padded matrices that cuBLAS multiplies fastest, in which the terms
// of each sum lie side by side. Extra columns are zeros, and extra rows are ones.
#include "staging.cuh"

// The two sources. row() gives a function that finds the address of a column's element, and
// returns false where that is padding.

struct Matrices {
  int64 matrix_step, row_step, column_step;

  template <class T> DEVICE auto row(const T* in, uint32 matrix, uint32 number) const {
    const T* first = pinned(in + matrix * matrix_step + number * row_step);
    return [=, step = column_step](uint32 column, const T*& at) {
      at = first + column * step;
      return true;
    };
  }
};

// A matrix for each group of a convolution, with a row for each window.
template <bool CHANNELS_LAST>
struct Patches {
  int image_step;
  WindowAxis rows, cols;
  Divisor windows, out_width, inputs, kernel_height, kernel_width;
  int first;  // Each image's windows are wanted from this one on.
  int channel_step, pixel_step;

  template <class T> DEVICE auto row(const T* in, uint32 group, uint32 image) const {
    uint32 out_y = first + windows.pop(image);
    const int left = cols.start(out_width.pop(out_y)), top = rows.start(out_y);
    const T* planes = pinned(in + int64(image) * image_step + group * inputs.size * channel_step);
    return [=, *this](uint32 column, const T*& at) {
      uint32 channel = CHANNELS_LAST ? inputs.pop(column) : 0;
      const int x = left + kernel_width.pop(column) * cols.dilation;
      // Unsigned, as an extra column lies below the window, by any multiple of the dilation.
      const uint32 y = top + (CHANNELS_LAST ? column : kernel_height.pop(column)) * rows.dilation;
      channel = CHANNELS_LAST ? channel : column;
      at = planes + (channel * channel_step + (y * cols.size + x) * pixel_step);
      return rows.holds(y) && cols.holds(x);
    };
  }
};

struct Packing {
  // Neighbouring threads write `lanes` vectors of one row, and then go on to the next row.
  Divisor lanes, padded_rows, spans;
  int rows, columns, vectors;
  uint32 threads;
};

// A thread writes 16 bytes, which with WHOLE it also reads at once. `flip` turns uint8 into int8.
template <class T, bool WHOLE, class Source>
__global__ void __launch_bounds__(BLOCK_THREADS)
    pack(const T* __restrict__ in, T* __restrict__ out, const T fill, const Packing s,
         const Source source, const T flip) {
  constexpr int V = 16 / sizeof(T);
  uint32 matrix = thread_number();
  if (matrix >= s.threads) return;
  const int lane = s.lanes.pop(matrix), row = s.padded_rows.pop(matrix);
  const int vector = s.spans.pop(matrix) * s.lanes.size + lane, first = vector * V;
  if (vector >= s.vectors) return;

  Vec<T, V> values;
#pragma unroll
  for (int v = 0; v < V; ++v) values[v] = row < s.rows ? fill : 1;
  if (row < s.rows) {
    const auto locate = source.row(in, matrix, row);
    const T* at;
    if constexpr (WHOLE) {
      if (locate(first, at)) values = load<V>(at);
    } else {
#pragma unroll
      for (int v = 0; v < V; ++v) {
        const bool inside = locate(first + v, at);
        values[v] = first + v >= s.columns ? flip : inside ? *at : fill;
      }
    }
#pragma unroll
    for (int v = 0; v < V; ++v) values[v] ^= flip;
  }
  store(out + ((int64(matrix) * s.padded_rows.size + row) * s.vectors + vector) * V, values);
}

// The kernels below are for bytes, in matrices whose rows start anywhere. They load aligned chunks
// into shared memory, and then work on words. They take the same arguments, but need no fill.

constexpr uint32 EACH_BYTE = 0x01010101;
using Words = Vec<uint32, 4>;

DEVICE uint32 word_at(const uint128* tile, int byte) {
  const uint32* words = reinterpret_cast<const uint32*>(tile) + byte / 4;
  return __funnelshift_r(words[0], words[1], 8 * byte);
}

// For matrices that are stored by rows. `s.lanes` is the vectors of a whole row.
template <class T>
__global__ void __launch_bounds__(BLOCK_THREADS)
    pack_rows(const T* __restrict__ in, Words* __restrict__ out, T, const Packing s,
              const int64 size, const T flip) {
  __shared__ uint128 tile[BLOCK_THREADS + 2];
  int row, column;
  const auto locate = [&](uint32 matrix) {
    column = s.lanes.pop(matrix) * CHUNK_BYTES, row = s.padded_rows.pop(matrix);
    return (int64(matrix) * s.rows + min(row, s.rows)) * s.columns + (row < s.rows ? column : 0);
  };
  const uint32 leader = blockIdx.x * BLOCK_THREADS, number = thread_number();
  const int64 first = locate(leader) & -CHUNK_BYTES;
  const int64 last = locate(min(int(leader + BLOCK_THREADS), int(s.threads)) - 1);
  stage(tile, in, first, int(last - first) + CHUNK_BYTES, size);
  if (number >= s.threads) return;

  const int byte = locate(number) - first;
  Words words;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int wanted = s.columns - column - 4 * i;
    const uint32 mask = wanted >= 4 ? ~0u : wanted > 0 ? (1u << 8 * wanted) - 1 : 0;
    words[i] = row < s.rows ? (word_at(tile, byte + 4 * i) ^ flip * EACH_BYTE) & mask : EACH_BYTE;
  }
  out[number] = words;
}

constexpr int TILE_SIDE = 128;

// The source is (images, groups, columns, line_step). Each group's result has the `rows` from
// `first` on of one image after another.
struct Transposing {
  Divisor tiles_across, tiles_down, groups;
  int64 size;
  int images, line_step, first, rows, columns, padded_rows, vectors;
};

// For matrices that are stored by columns. A thread transposes 16 words, for four rows.
template <class T>
__global__ void __launch_bounds__(BLOCK_THREADS)
    pack_columns(const T* __restrict__ in, Words* __restrict__ out, T, const Transposing s,
                 const T flip) {
  constexpr int VECTORS = TILE_SIDE / CHUNK_BYTES, CHUNKS = VECTORS + 1;
  // One more chunk for each 16 lines spreads the lanes over the banks.
  __shared__ uint128 tile[TILE_SIDE * CHUNKS + VECTORS];
  const auto line_start = [](int line) { return line * CHUNKS + line / CHUNK_BYTES; };

  uint32 image = blockIdx.x;
  const int top = s.tiles_across.pop(image) * TILE_SIDE, left = s.tiles_down.pop(image) * TILE_SIDE;
  const int64 corner = (int64(image) * s.columns + left) * s.line_step + s.first + top;
  const int group = s.groups.pop(image), width = min(s.rows - top, TILE_SIDE);
#pragma unroll
  for (int k = 0; k < (TILE_SIDE * CHUNKS + BLOCK_THREADS - 1) / BLOCK_THREADS; ++k) {
    const int i = k * BLOCK_THREADS + threadIdx.x, line = i / CHUNKS, chunk = i % CHUNKS;
    const int64 start = corner + int64(line) * s.line_step;
    const int64 first = (start & -CHUNK_BYTES) + chunk * CHUNK_BYTES;
    if (line < min(s.columns - left, TILE_SIDE) && first < start + width) {
      stage_chunk(tile[line_start(line) + chunk], in, first, s.size);
    }
  }
  __syncthreads();

  const int own = threadIdx.x % VECTORS, quad = threadIdx.x / VECTORS * 4;
  Words rows[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    uint32 words[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int line = own * CHUNK_BYTES + 4 * i + j;
      const int skew = (uint32(corner) + line * uint32(s.line_step)) % CHUNK_BYTES;
      const uint32 word = word_at(tile + line_start(line), skew + quad) ^ flip * EACH_BYTE;
      words[j] = left + line < s.columns ? word : 0;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32 near = __byte_perm(words[0], words[1], half ? 0x7362 : 0x5140);
      const uint32 far = __byte_perm(words[2], words[3], half ? 0x7362 : 0x5140);
      rows[2 * half][i] = __byte_perm(near, far, 0x5410);
      rows[2 * half + 1][i] = __byte_perm(near, far, 0x7632);
    }
  }

  const int vector = left / CHUNK_BYTES + own, before = image * s.rows;
  const int stop = image + 1 == uint32(s.images) ? s.padded_rows - before : s.rows;
  out += (int64(group) * s.padded_rows + before) * s.vectors + vector;
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const int row = top + quad + j;
#pragma unroll
    for (int i = 0; i < 4; ++i) rows[j][i] = row < s.rows ? rows[j][i] : EACH_BYTE;
    if (row < stop && vector < s.vectors) out[int64(row) * s.vectors] = rows[j];
  }
}
