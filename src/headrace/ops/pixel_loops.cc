#include "headrace/ops/simd.h"

#include <cstring>

#if defined(__AVX2__)
#include <smmintrin.h>
#endif

namespace headrace::ops::HEADRACE_SIMD_TARGET {
namespace {

using Four = float __attribute__((vector_size(16)));

Four LoadFour(const float* from) {
  Four items;
  std::memcpy(&items, from, sizeof(items));
  return items;
}

Four LoadFour(const uint8_t* from) {
#if defined(__AVX2__)
  int32_t bytes;
  std::memcpy(&bytes, from, sizeof(bytes));
  return _mm_cvtepi32_ps(_mm_cvtepu8_epi32(_mm_cvtsi32_si128(bytes)));
#else
  using FourInts = int32_t __attribute__((vector_size(16)));
  return __builtin_convertvector(FourInts{from[0], from[1], from[2], from[3]}, Four);
#endif
}

template <typename T>
void Sample(const T* row, const RowTaps& plan, float* to) {
  const int64_t channels = plan.channels;
  const Tap* tap = plan.taps;
  const Tap* const end = tap + plan.count;
  // A pixel takes one vector, whose spare items the next overwrites. The last would read too far.
  const Tap* vectors_end = channels <= 4 ? end : tap;
  while (vectors_end != tap && vectors_end[-1].second + 4 > plan.row_items) --vectors_end;
#pragma GCC unroll 4
  for (; tap != vectors_end; ++tap, to += channels) {
    const Four first = LoadFour(row + tap->first);
    const Four pixel = first + (LoadFour(row + tap->second) - first) * tap->weight;
    std::memcpy(to, &pixel, sizeof(pixel));
  }
  for (; tap != end; ++tap) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const float first = row[tap->first + channel];
      *to++ = first + (row[tap->second + channel] - first) * tap->weight;
    }
  }
}

void Blend(const float* first, const float* second, float weight, float* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = first[i] + (second[i] - first[i]) * weight;
}

void BytesToFloats(const uint8_t* from, float* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = from[i];
}

void FloatsToBytes(const float* from, uint8_t* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const float positive = from[i] > 0 ? from[i] : 0;
    to[i] = static_cast<uint8_t>(static_cast<int32_t>(positive < 255 ? positive : 255));
  }
}

}  // namespace

const PixelLoops kPixelLoops = {Sample<uint8_t>, Sample<float>, Blend, BytesToFloats,
                                FloatsToBytes};

}  // namespace headrace::ops::HEADRACE_SIMD_TARGET
