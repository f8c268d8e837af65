#pragma once

#include "headrace/media/image_program.h"
#include "headrace/media/image_view.h"

namespace headrace {

// Writes packed floats, the same on every CPU. Each list in `normalize` must have one value, or one
// for each of the 1 to 4 channels of `source`.
void NormalizeImage(const ImageView& source, const Normalize& normalize, float* result);

}  // namespace headrace
