// Resizing. image_filter.cc makes the weights along one axis, and image_resample_simd.cc applies
// them.
#pragma once

#include <cstdint>
#include <vector>

#include "headrace/media/image_step.h"
#include "headrace/media/image_view.h"

namespace headrace {

// The resize of one axis from `from` pixels to `to`.
struct AxisResize {
  int from = 0;
  int to = 0;
  Interpolation interpolation = Interpolation::kBilinear;
  // For a source that is stored smaller. Each source pixel stands for `reduction` of the `from`
  // pixels, and the first begins `phase` before them. Not for kNearest, and at most from / to.
  int reduction = 1;
  int phase = 0;
};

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

// The source pixel under the centre of each result pixel in `window`. Where a centre lies between
// two, it is the one that Pillow takes, which depends on how its sum of steps is rounded.
std::vector<int> NearestPixels(int from, int to, Interval window);

// The source pixels that the result pixels in `window` depend on.
Interval FilterSupport(const AxisResize& axis, Interval window);

// The filter for `window`. Its source pixel 0 is the first of FilterSupport(axis, window).
Filter MakeFilter(const AxisResize& axis, Interval window);

// Filters `source` (1 to 4 channels) into `result`: packed, rows.size() high, columns.size() wide.
// Touches no byte outside either. The arithmetic is integer, so every CPU gives the same pixels.
// No weight may be negative.
void Resample(const ImageView& source, const Filter& rows, const Filter& columns, uint8_t* result);

// Likewise for weights of either sign, whose sums can overshoot. As in Pillow, the width changes
// first, and the values are clipped to bytes after each axis.
void ResampleAndClip(const ImageView& source, const Filter& rows, const Filter& columns,
                     uint8_t* result);

}  // namespace headrace
