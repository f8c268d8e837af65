// Moves bounding boxes as an image's pixels have moved.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "headrace/base/status.h"
#include "headrace/media/image_step.h"

namespace headrace {

struct BoxRules {
  enum class Format : uint8_t { kXyxy, kXywh, kCxcywh };

  Format format = Format::kXyxy;
  bool is_relative = false;  // To the image's size. Otherwise the numbers are pixels.
  double size_min = 1;       // In pixels. A box vanishes if a side is shorter, or is zero.
};

struct MovedBoxes {
  std::vector<std::array<float, 4>> boxes;  // In the format that they came in.
  std::vector<int64_t> rows;                // Which of the given boxes each one is.
};

// `numbers` has four for each box of an image of `size`. The boxes are clipped to the image, and
// rounded to float32, at the start and after each step. So the result is the same however the steps
// are divided between calls. A DataError if the numbers cannot be boxes under `rules`.
StatusOr<MovedBoxes> MoveBoxes(std::span<const double> numbers, const BoxRules& rules,
                               const ImageSize& size, std::span<const ImageStep> steps);

}  // namespace headrace
