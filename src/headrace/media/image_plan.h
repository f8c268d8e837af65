// Turns image operations into the least work that gives their result. Geometry only, no pixels.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "headrace/base/status.h"
#include "headrace/media/image_program.h"
#include "headrace/media/image_view.h"

namespace headrace {

// One sweep over pixels. Crops and flips need none: they only change what a pass reads and writes.
struct ImagePass {
  enum class Kind {
    kResize,  // Reads the filters' support of `window`.
    kPad,     // Centres the image on black, or just copies it if `to` is `from`. Reads all of it.
  };

  Kind kind = Kind::kPad;
  ImageSize from;
  ImageSize to;
  Box window;                  // The part of `to` that is written.
  bool mirror_source = false;  // What the pass reads is stored mirrored.
  bool mirror_result = false;  // The window is written mirrored.

  ImageSize ResultSize() const { return {window.rows.length, window.columns.length, to.channels}; }
  bool OnlyCopies() const {
    return from == to && window == WholeBox(to) && mirror_source == mirror_result;
  }
};

struct ImagePlan {
  Box source;                     // The part of the input that the first pass reads.
  std::vector<ImagePass> passes;  // At least one. Each reads exactly what the one before writes.
  std::vector<ImageStep> steps;
};

// Plans valid `ops`, of which none is a PixelOp, for an input of `size`; ops[i] draws from keys[i].
// The sizes and the random boxes follow torchvision. A DataError if the input's shape makes a
// result too large.
StatusOr<ImagePlan> PlanImageOps(std::span<const ImageOp> ops, std::span<const uint64_t> keys,
                                 const ImageSize& size);

}  // namespace headrace
