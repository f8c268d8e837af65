// The loops that gain most from wide vectors. simd_loops.cc and pixel_loops.cc are compiled once
// for each kind of CPU. They include nothing else of ours, or the linker might pick their copy of a
// shared inline function.
#pragma once

#include <cstdint>

namespace headrace::ops {

// Row-major, unless it is transposed.
template <typename T>
struct Matrix {
  T* items;
  int64_t stride;
  bool is_transposed;
};

// product[rows, columns] = a[rows, depth] x b[depth, columns]. No size is zero.
template <typename T>
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Matrix<const T> a;
  Matrix<const T> b;
  Matrix<T> product;  // Never transposed.
};

// An optimiser's step on `count` weights.
template <typename T>
struct Update {
  T* variables[3];  // The weights, then the optimiser's slots.
  const T* gradient;
  int64_t count;
  T scalars[6];  // In the order of the op's inputs, then zeros.
  bool option;   // use_nesterov or update_slots.
};

// On x86-64 they treat subnormal numbers as zero, like TensorFlow: some CPUs are very slow at them.
template <typename T>
struct SimdLoops {
  void (*multiply)(const Product<T>&);
  // `from` and `to` may be the same.
  void (*exp)(const T* from, T* to, int64_t count);
  void (*tanh)(const T* from, T* to, int64_t count);
  void (*sigmoid)(const T* from, T* to, int64_t count);
  void (*descent)(const Update<T>&);
  void (*momentum)(const Update<T>&);
  void (*adagrad)(const Update<T>&);
  void (*adam)(const Update<T>&);
};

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

// These never fuse a product with a sum, so that every CPU gives the same pixels.
struct PixelLoops {
  void (*sample_bytes)(const uint8_t* row, const RowTaps&, float* to);
  void (*sample_floats)(const float* row, const RowTaps&, float* to);
  void (*blend)(const float* first, const float* second, float weight, float* to, int64_t count);
  // As Convert does.
  void (*bytes_to_floats)(const uint8_t* from, float* to, int64_t count);
  void (*floats_to_bytes)(const float* from, uint8_t* to, int64_t count);
};

namespace baseline {
template <typename T>
const SimdLoops<T>& Loops();
extern const PixelLoops kPixelLoops;
}  // namespace baseline
namespace avx2 {
template <typename T>
const SimdLoops<T>& Loops();
extern const PixelLoops kPixelLoops;
}  // namespace avx2

// The best for this CPU. T is float or double.
template <typename T>
const SimdLoops<T>& Simd() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return avx2::Loops<T>();
#endif
  return baseline::Loops<T>();
}

// The best for this CPU.
inline const PixelLoops& Pixels() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return avx2::kPixelLoops;
#endif
  return baseline::kPixelLoops;
}

}  // namespace headrace::ops
