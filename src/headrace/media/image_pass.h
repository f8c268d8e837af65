// Carries out the passes of an ImagePlan.
#pragma once

#include <cstdint>

#include "headrace/media/image_plan.h"
#include "headrace/media/image_view.h"

namespace headrace {

// `source` holds exactly the pixels that `pass` reads. Writes pass.ResultSize(), packed.
void RunImagePass(const ImagePass& pass, const ImageView& source, uint8_t* result);

}  // namespace headrace
