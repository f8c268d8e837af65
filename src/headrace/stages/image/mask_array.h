// The forms in which samples hold masks. Errors call the field "it".
#pragma once

#include <cstddef>
#include <span>

#include "headrace/media/image_step.h"
#include "headrace/tensor/element.h"

namespace headrace {

// An array with an image's height and width on two neighbouring axes. Those before them count
// planes, such as instances or frames. One after them counts channels.
struct MaskArray {
  Tensor values;
  size_t row_axis = 0;
};

struct MaskSource {
  ImageSize size;  // Of the image.
  bool exif_orientation = false;
  bool has_planes = false;  // Whether that is known, so that [N, N, N] is not in doubt.
};

// From an array, a file's bytes, or a list of one or more of those. A DataError if it has another
// size than the image, or if its axes could be read in two ways.
StatusOr<MaskArray> ReadMaskArray(const Element& value, const MaskSource& source,
                                  Allocator& allocator);

// A DataError if the mask's type cannot hold `fill`, whatever the steps.
StatusOr<Tensor> MoveMaskArray(const MaskArray& mask, double fill, std::span<const ImageStep> steps,
                               Allocator& allocator);

}  // namespace headrace
