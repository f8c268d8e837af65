// Affine warps, with the arithmetic of Pillow's Image.transform. They do not antialias.
#pragma once

#include <array>
#include <cstdint>

#include "headrace/media/image_step.h"
#include "headrace/media/pixel_op.h"

namespace headrace {

using FillColour = std::array<uint8_t, 4>;  // A level for each channel.

// Each pixel becomes the point of the image that `warp` maps its centre to, or `fill` if that lies
// outside. Adds a step, unless nothing moves. The step has `warp` as it was rounded, so a mask that
// follows it takes exactly the pixels that kNearest takes.
void WarpImage(MutableImage& image, const Affine& warp, Interpolation interpolation,
               const FillColour& fill);

// What becomes of a picture: it is sheared, turned clockwise and scaled about a centre, and then
// shifted. Angles are in degrees, and lengths in pixels.
struct Motion {
  double center_x = 0;
  double center_y = 0;
  double angle = 0;
  double scale = 1;
  double shear_x = 0;
  double shear_y = 0;
  double shift_x = 0;
  double shift_y = 0;
};

// The warp that has the effect of `motion`, which is its inverse.
Affine WarpFor(const Motion& motion);

// Adds `margin` copies of the outermost pixels on each side, so that a filter needs no special case
// there. It adds no step: the caller must go back to the former size.
void ExtendEdges(MutableImage& image, int margin);

}  // namespace headrace
