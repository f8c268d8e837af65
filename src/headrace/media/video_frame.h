// A decoded frame of a video, and its conversion to RGB.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "headrace/base/status.h"
#include "headrace/media/image_view.h"

namespace headrace {

// Borrowed samples, as a decoder gives them. Those of over 8 bits take two bytes each.
struct VideoFrame {
  enum class Layout : uint8_t {
    kYuv = 0,   // Three planes.
    kGray = 1,  // One plane, of luma.
    kRgb = 2,   // One plane of interleaved 8-bit pixels.
  };
  struct Plane {
    const uint8_t* data = nullptr;
    ptrdiff_t stride_bytes = 0;

    const uint8_t* Row(int y) const { return data + y * stride_bytes; }
  };

  Layout layout = Layout::kYuv;
  int height = 0;
  int width = 0;
  std::array<Plane, 3> planes;
  int bits = 8;            // Up to 16.
  int chroma_shift_x = 0;  // A chroma sample covers 2^shift pixels: 1 and 1 for 4:2:0.
  int chroma_shift_y = 0;
  int matrix = 2;  // MatrixCoefficients of ITU-T H.273. 2 is "unspecified", and taken for BT.601.
  bool is_full_range = false;
  int orientation = 1;  // How it is to be shown, as EXIF numbers that.
};

ImageSize UprightSize(const VideoFrame& frame);

// Writes packed upright pixels, each within one level of the exact value and the same on any CPU.
// Chroma samples are repeated, not interpolated. A DataError for a matrix that it does not know.
Status ConvertToRgb(const VideoFrame& frame, uint8_t* result);

}  // namespace headrace
