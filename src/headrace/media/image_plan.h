// Turns image operations into the least work that gives their result. Geometry only, no pixels.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "headrace/base/status.h"
#include "headrace/media/image_filter.h"
#include "headrace/media/image_program.h"
#include "headrace/media/image_view.h"

namespace headrace {

// One sweep over pixels. Crops and flips need none: they only change what a pass reads and writes.
struct ImagePass {
  // Puts the image at `corner` of `to`, and fills the rest. Just copies it if `to` is `from`.
  struct Padding {
    Point corner;
    PadMode mode = PadMode::kConstant;
    std::array<uint8_t, 4> fill{};
  };
  struct Resizing {
    AxisResize rows;
    AxisResize columns;
  };
  // Which axes run backward.
  struct Mirrors {
    bool rows = false;
    bool columns = false;

    friend bool operator==(const Mirrors&, const Mirrors&) = default;
  };

  ImageSize from;
  ImageSize to;
  std::variant<Padding, Resizing> work;
  Box source;             // The part of `from` that is read.
  Box window;             // The part of `to` that is written.
  Mirrors mirror_source;  // How that is stored.
  Mirrors mirror_result;  // How the window is written.

  ImageSize ResultSize() const { return {window.rows.length, window.columns.length, to.channels}; }
  bool OnlyCopies() const {
    return from == to && window == WholeBox(to) && mirror_source == mirror_result;
  }
};

struct ImagePlan {
  Box source;  // The part of the input that the first pass reads.
  // It reads one pixel for each square of this side. `source` is made of whole squares, and so can
  // pass the input's edge.
  int reduction = 1;
  std::vector<ImagePass> passes;  // At least one. Each reads exactly what the one before writes.
  std::vector<ImageStep> steps;
};

// Plans valid `ops`, of which none is a PixelOp, for an input of `size`; ops[i] draws from keys[i].
// The sizes and the random boxes follow torchvision. A DataError if the input's shape does not suit
// an operation. With `block_corner`, the input can be had reduced by 2, 4 or 8, in squares of which
// one has a corner there.
StatusOr<ImagePlan> PlanImageOps(std::span<const ImageOp> ops, std::span<const uint64_t> keys,
                                 const ImageSize& size,
                                 const std::optional<Point>& block_corner = {});

}  // namespace headrace
