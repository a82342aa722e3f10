// Copying to shared memory, for kernels whose threads want elements that lie apart.
#include "basics.cuh"

constexpr int CHUNK_BYTES = sizeof(uint128);

// Copies the 16 bytes from byte `first` of an array, or those of them that come before `stop`.
DEVICE void stage_chunk(uint128& chunk, const void* array, int64 first, int64 stop) {
  const uint8* bytes = static_cast<const uint8*>(array) + first;
  if (first + CHUNK_BYTES <= stop) {
    chunk = *reinterpret_cast<const uint128*>(bytes);
  } else {
#pragma unroll 1
    for (int i = 0; first + i < stop; ++i) reinterpret_cast<uint8*>(&chunk)[i] = bytes[i];
  }
}

// The whole block copies `count` bytes from byte `first`, a multiple of 16, of an array of `size`.
DEVICE void stage(uint128* tile, const void* array, int64 first, int count, int64 size) {
#pragma unroll 4
  for (int i = threadIdx.x; i * CHUNK_BYTES < count; i += BLOCK_THREADS) {
    stage_chunk(tile[i], array, first + i * CHUNK_BYTES, size);
  }
  __syncthreads();
}

// Calls visit(i) for each i below `count`. Element i is at `first + i` in an array, and each warp
// gets those of whole sectors.
template <class Visit> DEVICE void for_each_aligned(int64 first, int count, Visit visit) {
#pragma unroll 1
  for (int i = int(threadIdx.x) - int(first & (WARP_LANES - 1)); i < count; i += blockDim.x) {
    if (i >= 0) visit(i);
  }
}
