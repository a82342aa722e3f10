// Loading flat rows by vectors, however they are aligned.
#include "images.cuh"

// V neighbours in a row of elements, which move as one vector and are converted later.
template <class In, int V>
struct Run {
  static constexpr int BYTES = V * sizeof(In), WORDS = (BYTES + 3) / 4;
  Vec<uint32, WORDS> words;

  // Whether every run that starts a multiple of V elements into a row is a vector.
  static DEVICE bool is_aligned(const In* data, int row_step) {
    return (reinterpret_cast<uint64>(data) | row_step * sizeof(In)) % BYTES == 0;
  }

  static DEVICE Run aligned(const In* at) {
    if constexpr (BYTES < 4) return {{{*reinterpret_cast<const uint16*>(at)}}};
    else return {load<WORDS>(reinterpret_cast<const uint32*>(at))};
  }

  // From any address. This touches up to V more elements each way.
  static DEVICE Run skewed(const In* at) {
    if constexpr (BYTES < 4) {
      return gathered([&](int i) { return at[i]; });
    } else {
      const uint32 skew = reinterpret_cast<uint64>(at) % BYTES;
      const In* before = at - skew / sizeof(In);
      const Run low = aligned(before), high = aligned(before + V);
      uint32 both[2 * WORDS];
#pragma unroll
      for (int w = 0; w < WORDS; ++w) both[w] = low.words[w], both[WORDS + w] = high.words[w];
#pragma unroll
      for (int move = WORDS / 2; move > 0; move /= 2) {
#pragma unroll
        for (int w = 0; w < WORDS + move; ++w) both[w] = skew & 4 * move ? both[w + move] : both[w];
      }
      Run run;
#pragma unroll
      for (int w = 0; w < WORDS; ++w) {
        run.words[w] = sizeof(In) < 4 ? __funnelshift_r(both[w], both[w + 1], 8 * skew) : both[w];
      }
      return run;
    }
  }

  // The first `count` elements at `at`, and then zeros. It is slow, and short.
  static DEVICE Run partial(const In* at, int count) {
    Run run = {};
#pragma unroll 1
    for (int i = min(count, V) - 1; i >= 0; --i) {
      run = gathered([&](int j) { return j ? run.template at<In>(j - 1) : In(at[i]); });
    }
    return run;
  }

  // From element(0), element(1) and so on.
  template <class Element> static DEVICE Run gathered(Element element) {
    Run run = {};
#pragma unroll
    for (int i = 0; i < V; ++i) {
      const In value = element(i);
      if constexpr (sizeof(In) == 8) {
        const uint64 bits = bits_as<uint64>(value);
        run.words[2 * i] = bits, run.words[2 * i + 1] = bits >> 32;
      } else {
        const uint32 bits = bits_as<Bits<In>>(value);
        run.words[i * sizeof(In) / 4] |= bits << 8 * (i * sizeof(In) % 4);
      }
    }
    return run;
  }

  template <class To> DEVICE To at(int i) const {
    const uint32 word = words[i * sizeof(In) / 4];
    if constexpr (is_same<In, uint8> && is_same<To, float>) {
      return raised_byte(word, i % 4) - UNIT_FLOAT;
    } else if constexpr (sizeof(In) == 8) {
      return cast<To>(bits_as<In>(uint64(words[2 * i + 1]) << 32 | word));
    } else {
      return cast<To>(bits_as<In>(Bits<In>(word >> 8 * (i * sizeof(In) % 4))));
    }
  }
};
