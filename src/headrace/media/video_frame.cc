#include "headrace/media/video_frame.h"

#include <cmath>
#include <cstring>

#include "headrace/media/image_orientation.h"
#include "headrace/media/video_yuv.h"

namespace headrace {
namespace {

// The shares of red and blue in luma.
struct LumaWeights {
  double red = 0;
  double blue = 0;
};

StatusOr<LumaWeights> LumaWeightsOf(int matrix) {
  switch (matrix) {
    case 1:
      return LumaWeights{0.2126, 0.0722};  // BT.709.
    case 0:                                // It says RGB of samples that are not.
    case 2:
    case 3:  // Reserved, but some encoders write it for "unspecified".
    case 5:
    case 6:
      return LumaWeights{0.299, 0.114};  // BT.601.
    case 4:
      return LumaWeights{0.30, 0.11};  // FCC.
    case 7:
      return LumaWeights{0.212, 0.087};  // SMPTE 240M.
    case 9:
      return LumaWeights{0.2627, 0.0593};  // BT.2020.
    default:
      return DataError("its colour matrix, number ", matrix, " of ITU-T H.273, is not supported");
  }
}

StatusOr<YuvFactors> YuvFactorsOf(const VideoFrame& frame) {
  // Output levels for each step of a sample's upper 8 bits.
  const double full = 255.0 * (1 << (frame.bits - 8)) / ((1 << frame.bits) - 1);
  const double luma = frame.is_full_range ? full : 255.0 / 219;
  const double chroma = frame.is_full_range ? full : 255.0 / 224;
  const auto fixed = [](double value, int bits) {
    return static_cast<int16_t>(std::lround(std::ldexp(value, bits)));
  };
  YuvFactors factors;
  factors.luma = fixed(luma, kYuvFractionBits + 9);
  // Half a level rounds the sum, and 1 more makes up for the products' being rounded down.
  const int black = frame.is_full_range ? 0 : fixed(luma, kYuvFractionBits + 4);
  factors.offset = static_cast<int16_t>((1 << (kYuvFractionBits - 1)) + 1 - black);
  if (frame.layout == VideoFrame::Layout::kGray) return factors;

  HR_ASSIGN_OR_RETURN(const LumaWeights weights, LumaWeightsOf(frame.matrix));
  const double green = 1 - weights.red - weights.blue;
  const double red_v = 2 * (1 - weights.red) * chroma;
  const double blue_u = 2 * (1 - weights.blue) * chroma;
  factors.red_v = fixed(red_v, kYuvFractionBits + 8);
  factors.green_u = fixed(-blue_u * weights.blue / green, kYuvFractionBits + 8);
  factors.green_v = fixed(-red_v * weights.red / green, kYuvFractionBits + 8);
  factors.blue_u = fixed(blue_u, kYuvFractionBits + 8);
  return factors;
}

Status ConvertAsStored(VideoFrame frame, uint8_t* result) {
  if (frame.layout == VideoFrame::Layout::kRgb) {
    const size_t row_bytes = RowBytes({frame.height, frame.width, 3});
    for (int y = 0; y < frame.height; ++y) {
      std::memcpy(result + y * row_bytes, frame.planes[0].Row(y), row_bytes);
    }
    return {};
  }
  HR_ASSIGN_OR_RETURN(const YuvFactors factors, YuvFactorsOf(frame));
  // Gray has no factors for chroma, so any samples will do.
  if (frame.layout == VideoFrame::Layout::kGray) frame.planes.fill(frame.planes[0]);
  YuvToRgb(frame, factors, result);
  return {};
}

}  // namespace

ImageSize UprightSize(const VideoFrame& frame) {
  return Orientation(frame.orientation).UprightSize({frame.height, frame.width, 3});
}

Status ConvertToRgb(const VideoFrame& frame, uint8_t* result) {
  HR_RETURN_IF_ERROR(ConvertAsStored(frame, result));
  const Orientation orientation(frame.orientation);
  if (orientation.IsUpright()) return {};
  thread_local Scratch scratch;
  const ImageSize size{frame.height, frame.width, 3};
  const ImageView upright = orientation.TurnUpright(ImageView::Packed(result, size), scratch);
  std::memcpy(result, upright.data, PackedBytes(size));
  scratch.ReleaseIfOver(kScratchKeptBytesMax);
  return {};
}

}  // namespace headrace
