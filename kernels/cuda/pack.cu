// Copies an operand into the padded matrices that cuBLAS multiplies fastest, in which the terms
// of each sum lie side by side. Extra columns are zeros, and extra rows are ones.
#include "basics.cuh"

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
