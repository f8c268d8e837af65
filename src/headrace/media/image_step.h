// How an operation has moved an image's pixels, so that its masks and boxes can follow.
#pragma once

#include <algorithm>
#include <cstdint>

#include "headrace/media/image_view.h"

namespace headrace {

enum class Interpolation : uint8_t { kBilinear, kBicubic, kNearest };

// What lies beyond the edge of the row "abc": a fill, "aa|abc", "cb|abc" or "ba|abc".
enum class PadMode : uint8_t { kConstant, kEdge, kReflect, kSymmetric };

// Which pixel of a row of `length` shows at `index`, which may lie beyond either end. For kConstant
// it is the nearest, as for kEdge.
inline int PaddedIndex(int index, int length, PadMode mode) {
  if (mode == PadMode::kConstant || mode == PadMode::kEdge || length == 1) {
    return std::clamp(index, 0, length - 1);
  }
  const int repeats = mode == PadMode::kSymmetric ? 1 : 0;  // Whether the edge shows twice.
  const int period = 2 * (length - 1 + repeats);
  const int phase = (index % period + period) % period;
  return phase < length ? phase : period - repeats - phase;
}

// Maps (x, y) to (xx * x + xy * y + x0, yx * x + yy * y + y0). The centre of the top left pixel is
// (0.5, 0.5).
struct Affine {
  double xx = 1;
  double xy = 0;
  double x0 = 0;
  double yx = 0;
  double yy = 1;
  double y0 = 0;
};

struct ImageStep {
  enum class Kind : uint8_t {
    kCrop,      // Keeps `box` of `from`.
    kMirror,    // Swaps left and right.
    kFlipRows,  // Swaps top and bottom.
    kResize,
    kPad,   // Puts the image at `box` of `to`, and fills the rest by `pad_mode`.
    kWarp,  // Each point of `to` shows the point of `from` that `warp` maps it to.
  };

  Kind kind = Kind::kCrop;
  ImageSize from;
  ImageSize to;
  Box box;
  PadMode pad_mode = PadMode::kConstant;
  Affine warp;
};

}  // namespace headrace
