// Enough of CUDA C++ for g++ to compile the kernels. runner.cpp has the rest.
#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)

struct Index { unsigned x; };
extern Index threadIdx, blockIdx, blockDim;

namespace host {
void synchronise();
// Waits for the whole warp, and returns each of its lanes' values.
const unsigned* exchange(unsigned mask, unsigned value);
void poison_shared(void* memory, unsigned long size, unsigned long* last_block);
// The bytes of a launch argument, if it is of this kind and size.
const void* argument(int number, char kind, unsigned long size);
void expect_arguments(int count);

template <class T> constexpr char kind = __is_class(T) ? 'V' : 'i';
template <class T> constexpr char kind<T*> = '*';
template <> constexpr char kind<float> = 'f';
template <> constexpr char kind<double> = 'f';
template <class T> constexpr unsigned long size = sizeof(T);
template <class T> constexpr unsigned long size<T*> = __is_class(T) ? 0 : sizeof(T);

template <int... I> struct Call {
  template <class... A> static void with(void (*kernel)(A...)) {
    expect_arguments(sizeof...(A));
    kernel(*static_cast<const A*>(argument(I, kind<A>, size<A>))...);
  }
};
template <class... A> void call(void (*kernel)(A...)) {
  Call<__integer_pack(int(sizeof...(A)))...>::with(kernel);
}
}  // namespace host

inline void __syncthreads() { host::synchronise(); }
inline unsigned __shfl_down_sync(unsigned mask, unsigned value, unsigned distance) {
  const unsigned lane = threadIdx.x % 32, *lanes = host::exchange(mask, value);
  return lane + distance < 32 ? lanes[lane + distance] : value;
}
inline unsigned __shfl_sync(unsigned mask, unsigned value, unsigned lane) {
  return host::exchange(mask, value)[lane % 32];
}
inline bool __all_sync(unsigned mask, bool value) {
  const unsigned* lanes = host::exchange(mask, value);
  for (int lane = 0; lane < 32; ++lane) value = value && lanes[lane];
  return value;
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (1ULL * high << 32 | low) >> shift % 32;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) {
    result |= ((1ULL * high << 32 | low) >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  }
  return result;
}
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __float2int_rz(float x) {
  return x != x ? 0 : x >= 0x1p31f ? __INT_MAX__ : x < -0x1p31f ? -__INT_MAX__ - 1 : int(x);
}
inline long long __double2ll_rn(double x) { return __builtin_rint(x); }
inline float __fdividef(float x, float y) { return x * (1 / y); }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline bool isfinite(double x) { return __builtin_isfinite(x); }

#define MATH(T, suffix)                                                          \
  inline T exp(T x) { return __builtin_exp##suffix(x); }                         \
  inline T erfc(T x) { return __builtin_erfc##suffix(x); }                       \
  inline T tanh(T x) { return __builtin_tanh##suffix(x); }                       \
  inline T fabs(T x) { return __builtin_fabs##suffix(x); }                       \
  inline T floor(T x) { return __builtin_floor##suffix(x); }                     \
  inline T rint(T x) { return __builtin_rint##suffix(x); }                       \
  inline T sqrt(T x) { return __builtin_sqrt##suffix(x); }                       \
  inline T trunc(T x) { return __builtin_trunc##suffix(x); }                     \
  inline T copysign(T x, T y) { return __builtin_copysign##suffix(x, y); }       \
  inline T fmax(T x, T y) { return __builtin_fmax##suffix(x, y); }               \
  inline T fmin(T x, T y) { return __builtin_fmin##suffix(x, y); }               \
  inline T fmod(T x, T y) { return __builtin_fmod##suffix(x, y); }               \
  inline T fma(T x, T y, T z) { return __builtin_fma##suffix(x, y, z); }
MATH(float, f)
MATH(double, )

struct __half { _Float16 value; };
template <> constexpr unsigned long host::size<__half*> = 2;
template <> constexpr unsigned long host::size<const __half*> = 2;
inline float __half2float(__half x) { return x.value; }
inline __half __float2half(float x) { return {_Float16(x)}; }
inline __half __double2half(double x) { return {_Float16(x)}; }
