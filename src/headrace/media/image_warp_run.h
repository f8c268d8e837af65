// The inner loop of a warp that interpolates.
#pragma once

#include <cstdint>

#include "headrace/media/image_step.h"
#include "headrace/media/image_view.h"

namespace headrace {

// `length` evenly spaced points of an image, in fixed point. All lie inside it.
struct WarpRun {
  static constexpr int kFractionBits = 24;
  static constexpr int64_t kOne = int64_t{1} << kFractionBits;
  static constexpr int kMargin = 2;  // How many pixels a filter reaches beyond the edge.

  int64_t x = 0;
  int64_t y = 0;
  int64_t step_x = 0;
  int64_t step_y = 0;
  int length = 0;
};

// Writes a pixel for each point, by kBilinear or kBicubic. `extended` is the image with its margin.
// Both it and `result` must be followed by Scratch::kSlackBytes of room.
void InterpolateRun(const ImageView& extended, const WarpRun& run, Interpolation interpolation,
                    uint8_t* result);

}  // namespace headrace
