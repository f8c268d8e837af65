#pragma once

#include <cstdint>

#include "headrace/media/image_filter.h"
#include "headrace/media/image_view.h"

namespace headrace {

// Filters `source` (1 to 4 channels) into `result`: packed, rows.size() high, columns.size() wide.
// Touches no byte outside either. The arithmetic is integer, so every CPU gives the same pixels.
void Resample(const ImageView& source, const Filter& rows, const Filter& columns, uint8_t* result);

}  // namespace headrace
