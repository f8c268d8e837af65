// The kernel of ConvertToRgb.
#pragma once

#include <cstdint>

#include "headrace/media/video_frame.h"

namespace headrace {

// A colour matrix in 16-bit fixed point. Luma is scaled to 15 bits and chroma to 16 signed ones.
// The upper half of its product with a factor is then in output levels, with this many more bits.
inline constexpr int kYuvFractionBits = 5;

struct YuvFactors {
  int16_t luma = 0;
  int16_t offset = 0;  // Added to luma's product. It includes the rounding.
  int16_t red_v = 0;
  int16_t green_u = 0;
  int16_t green_v = 0;
  int16_t blue_u = 0;
};

// `frame` has three planes. Its orientation is ignored.
void YuvToRgb(const VideoFrame& frame, const YuvFactors& factors, uint8_t* result);

}  // namespace headrace
