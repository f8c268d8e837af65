// A bilinear, antialiased resize. image_filter.cc makes its weights along one axis, and
// image_resample_simd.cc applies them.
#pragma once

#include <cstdint>
#include <vector>

#include "headrace/media/image_view.h"

namespace headrace {

// Result pixel i is the sum over t of Weights(i)[t] * source[first[i] + t], divided by 2^shift.
// The weights of a pixel add up to 2^shift, and do not depend on the window that it is part of.
struct Filter {
  static constexpr int kShiftMax = 19;

  int shift = 0;
  int taps = 0;  // Weights stored per pixel: even, and zero after the first count[i].
  std::vector<int> first;
  std::vector<int> count;
  std::vector<int16_t> weights;

  int size() const { return static_cast<int>(first.size()); }
  const int16_t* Weights(int i) const { return &weights[static_cast<size_t>(i) * taps]; }

  // Gives the same result from a source, `source_length` long, that is stored back to front.
  void MirrorSource(int source_length);
  // Gives the result back to front.
  void MirrorResult();
};

// The source pixels that the result pixels in `window` depend on, when resizing `from` to `to`.
Interval FilterSupport(int from, int to, Interval window);

// The filter for `window`. Its source pixel 0 is the first of FilterSupport(from, to, window).
Filter MakeFilter(int from, int to, Interval window);

// Filters `source` (1 to 4 channels) into `result`: packed, rows.size() high, columns.size() wide.
// Touches no byte outside either. The arithmetic is integer, so every CPU gives the same pixels.
void Resample(const ImageView& source, const Filter& rows, const Filter& columns, uint8_t* result);

}  // namespace headrace
