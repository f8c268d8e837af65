// The loops over pixels that gain most from wide vectors. They are built as simd.h describes, but
// never fuse a product with a sum, so that every CPU gives the same pixels.
#pragma once

#include <cstdint>

namespace headrace::ops {

// A place between two items.
struct Tap {
  int64_t first;
  int64_t second;  // Never before `first`.
  float weight;    // Of the second.
};

// How to sample a row of pixels.
struct RowTaps {
  const Tap* taps;  // For the first channel of each new pixel, from left to right.
  int64_t count;
  int64_t channels;
  int64_t row_items;
};

// A sampled row needs room for this many items after its end.
inline constexpr int kRowSlackItems = 4;

struct PixelLoops {
  void (*sample_bytes)(const uint8_t* row, const RowTaps&, float* to);
  void (*sample_floats)(const float* row, const RowTaps&, float* to);
  void (*blend)(const float* first, const float* second, float weight, float* to, int64_t count);
  // As Convert does.
  void (*bytes_to_floats)(const uint8_t* from, float* to, int64_t count);
  void (*floats_to_bytes)(const float* from, uint8_t* to, int64_t count);
};

namespace baseline {
extern const PixelLoops kPixelLoops;
}

namespace avx2 {
extern const PixelLoops kPixelLoops;
}

// The best for this CPU.
inline const PixelLoops& Pixels() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return avx2::kPixelLoops;
#endif
  return baseline::kPixelLoops;
}

}  // namespace headrace::ops
