#pragma once

#include <cstdint>

#include "headrace/kernels/image_plan.h"
#include "headrace/kernels/image_view.h"

namespace headrace {

// `source` holds exactly the pixels that `pass` reads. Writes pass.ResultSize(), packed.
void RunImagePass(const ImagePass& pass, const ImageView& source, uint8_t* result);

}  // namespace headrace
