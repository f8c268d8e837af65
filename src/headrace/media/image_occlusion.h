// Covers a box of an image whose values have any type and layout. The box lies within the image.
#pragma once

#include <cstddef>
#include <string_view>

#include "headrace/base/random.h"
#include "headrace/media/image_view.h"
#include "headrace/tensor/tensor.h"

namespace headrace {

// Packed planes of one size, which all have the box in the same place. With channels last an image
// is one plane, and with channels first it has one for each. A clip has those of all its frames.
struct Planes {
  size_t count = 1;
  int height = 0;
  int width = 0;
  size_t pixel_bytes = 0;  // In one plane.
};

// `colour` has a pixel for each plane.
void FillBox(const Planes& planes, const Box& box, std::string_view colour, char* image);

// Draws each value from NormalQuantiles. `dtype` is float16, bfloat16 or float32.
void FillBoxWithNoise(const Planes& planes, const Box& box, DType dtype, Random random,
                      char* image);

// Writes `inside` within the box, and `outside` around it.
void PasteBox(const Planes& planes, const Box& box, const char* outside, const char* inside,
              char* result);

}  // namespace headrace
