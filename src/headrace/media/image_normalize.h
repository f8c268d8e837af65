#pragma once

#include "headrace/media/image_program.h"
#include "headrace/media/image_view.h"

namespace headrace {

// Writes packed values of `normalize.dtype`, the same on every CPU. Those of 16 bits are the
// float32 ones rounded to the nearest, with ties to even. Each list in `normalize` must have one
// value, or one for each of the 1 to 4 channels of `source`.
void NormalizeImage(const ImageView& source, const Normalize& normalize, void* result);

}  // namespace headrace
