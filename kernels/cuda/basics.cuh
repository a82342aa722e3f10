// Types and index arithmetic for every kernel.
//
// Sources are compiled with --fmad=false, so a multiply and an add fuse only where fma() is
// written. Arrays start on 16 bytes. Each struct that is a kernel argument is filled in, field by
// field, by the module of megarray.cuda that launches the kernel.
#include <cuda_fp16.h>

#define DEVICE __device__ __forceinline__

// NumPy's names, so that a dtype can be a template argument.
using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float16 = __half;
using float32 = float;
using float64 = double;
struct bfloat16 {
  uint16 bits;  // These are the upper half of a float32's.
};

// Kernels that are hungry for registers give a second launch bound of 1. Without it, ptxas spills
// a few of them to fit more blocks on a multiprocessor.
constexpr int BLOCK_THREADS = 256;
constexpr int WARP_LANES = 32;
constexpr uint32 ALL_LANES = 0xFFFFFFFF;

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T>
constexpr bool is_float =
    is_same<T, float16> || is_same<T, bfloat16> || is_same<T, float32> || is_same<T, float64>;

// NaN stays NaN in these two.
template <class T> DEVICE T smaller(T a, T b) { return a < b || a != a ? a : b; }
template <class T> DEVICE T larger(T a, T b) { return a > b || a != a ? a : b; }

// Python's // and %, for a positive divisor.
template <class T> DEVICE T floor_quotient(T x, T divisor) {
  const T quotient = x / divisor;
  return quotient - (quotient * divisor > x);
}
template <class T> DEVICE T floor_remainder(T x, T divisor) {
  T rest;
  if constexpr (is_float<T>) rest = fmod(x, divisor);
  else rest = x % divisor;
  return rest < 0 ? rest + divisor : rest;
}

template <int BYTES, int ELEMENT>
constexpr int vector_alignment = BYTES & (BYTES - 1) ? ELEMENT
                                 : BYTES < 16        ? BYTES
                                                     : 16;

// N neighbours in memory, which move in as few instructions as their size allows.
template <class T, int N>
struct alignas(vector_alignment<N * sizeof(T), alignof(T)>) Vec {
  T items[N];
  DEVICE T& operator[](int i) { return items[i]; }
  DEVICE const T& operator[](int i) const { return items[i]; }
};
using uint128 = Vec<uint64, 2>;

template <int N, class T> DEVICE Vec<T, N> load(const T* at) {
  return *reinterpret_cast<const Vec<T, N>*>(at);
}

template <int N, class T> DEVICE void store(T* at, const Vec<T, N>& values) {
  *reinterpret_cast<Vec<T, N>*>(at) = values;
}

// Conversion instructions run at an eighth of the usual rate. A small integer added to the bits
// of this float, whose last place is 1, converts without one.
constexpr int UNIT_FLOAT_BITS = 0x4B400000;
constexpr float UNIT_FLOAT = 0x1.8p23f;

template <class To, class From> DEVICE To bits_as(From x) {
  union { From from; To to; } both{x};
  return both.to;
}

// Ties go to even. Integer steps need no header, and serve GPUs that lack the instruction.
DEVICE bfloat16 to_bfloat16(float x) {
  const uint32 bits = bits_as<uint32>(x);
  return {uint16(x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
}

// The last bit that is kept tells whether any was lost, so that rounding twice does no harm.
DEVICE bfloat16 to_bfloat16(double x) {
  constexpr uint64 DROPPED = (1ull << 39) - 1;
  const uint64 bits = bits_as<uint64>(x);
  return to_bfloat16(float(bits_as<double>((bits | ((bits & DROPPED) + DROPPED)) & ~DROPPED)));
}

template <class To, class From> DEVICE To cast(const From& x) {
  if constexpr (is_same<From, bool>) {
    // Any byte but 0 is true in an array, but C++ takes a bool to be 0 or 1.
    return cast<To>(uint8(reinterpret_cast<const uint8&>(x) != 0));
  } else if constexpr (is_same<To, From>) {
    return x;
  } else if constexpr (is_same<From, float16>) {
    return cast<To>(__half2float(x));
  } else if constexpr (is_same<From, bfloat16>) {
    return cast<To>(bits_as<float>(uint32(x.bits) << 16));
  } else if constexpr (is_same<To, bfloat16>) {
    if constexpr (is_same<From, float32> || sizeof(From) <= 2) return to_bfloat16(cast<float>(x));
    else return to_bfloat16(double(x));
  } else if constexpr (is_same<To, float16> && is_same<From, float64>) {
    return __double2half(x);
  } else if constexpr (is_same<To, float16>) {
    return __float2half(x);
  } else if constexpr (is_same<To, float32> && sizeof(From) <= 2) {
    return __int_as_float(UNIT_FLOAT_BITS + x) - UNIT_FLOAT;
  } else {
    return To(x);
  }
}

// Byte `place` of a word, plus UNIT_FLOAT.
DEVICE float raised_byte(uint32 word, int place) {
  return __int_as_float(__byte_perm(word, UNIT_FLOAT_BITS, 0x7650 + place));
}

// load(), then cast(). Bytes take one instruction to pick out of a word; the compiler spends three.
template <class To, int N, class From> DEVICE Vec<To, N> load_as(const From* at) {
  Vec<To, N> values;
  if constexpr (is_same<From, uint8> && N % 4 == 0 && sizeof(To) == 4) {
    const auto words = load<N / 4>(reinterpret_cast<const uint32*>(at));
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if constexpr (is_float<To>) values[i] = raised_byte(words[i / 4], i % 4) - UNIT_FLOAT;
      else values[i] = __byte_perm(words[i / 4], 0, 0x4440 + i % 4);
    }
  } else if constexpr (is_same<From, bool>) {
    const auto bytes = load<N>(reinterpret_cast<const uint8*>(at));
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = cast<To>(uint8(bytes[i] != 0));
  } else {
    const auto stored = load<N>(at);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = cast<To>(stored[i]);
  }
  return values;
}

// Has the compiler keep a pointer in registers. Left alone, it adds up the 64-bit terms of the
// address again at each access, where one instruction would add a 32-bit offset.
template <class T> DEVICE T* pinned(T* pointer) {
#ifdef __CUDA_ARCH__
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

// Divides numbers below 2^31 by multiplying.
struct Divisor {
  uint32 size, magic, shift;

  DEVICE uint32 quotient(uint32 n) const { return uint64(n) * magic >> shift; }

  // Removes the last digit of a mixed-radix number and returns it.
  DEVICE int pop(uint32& number) const {
    const uint32 rest = quotient(number), digit = number - rest * size;
    number = rest;
    return digit;
  }
};

// A window's path along one axis.
struct WindowAxis {
  int size, kernel, stride, before, after, dilation;

  DEVICE int start(int output) const { return output * stride - before; }
  DEVICE bool holds(int position) const { return uint32(position) < uint32(size); }
};

DEVICE uint32 thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }
