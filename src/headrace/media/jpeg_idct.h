// Turns a block of a JPEG into 4 by 4 samples, for decoding at half the size.
#pragma once

#include <cstddef>
#include <cstdint>

namespace headrace {

// Takes a block's 64 coefficients and their quantisation steps, row by row, and uses the first 4 by
// 4. Writes 4 samples from `column` on in each of 4 rows. They are those of libjpeg's slower
// transform, where all other coefficients are zero, unless damage makes the sums overflow.
using JpegIdct4x4 = void (*)(const int16_t* coefficients, const uint16_t* steps,
                             uint8_t* const* rows, size_t column);

// The one for this CPU. Null if it has no vectors.
JpegIdct4x4 FindJpegIdct4x4();

}  // namespace headrace
