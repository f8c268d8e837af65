#pragma once

#include <cstdint>

#include "headrace/media/image_view.h"

namespace headrace {

// Writes one packed plane for each channel of `source`, one after another.
void SplitIntoPlanes(const ImageView& source, uint8_t* planes);

}  // namespace headrace
