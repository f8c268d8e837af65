#pragma once

#include "headrace/media/pixel_op.h"

namespace headrace {

// The most pixels that a kernel may have on each side of its centre.
inline constexpr int kBlurRadiusMax = 1000;
// Beyond so many times sigma, a kernel has no weight to speak of.
inline constexpr int kBlurSigmas = 5;

// Blurs an image of any channels, the same on every CPU. `sigma` is positive, and the kernel has
// 2 * radius + 1 pixels along each axis. The image is reflected about its outermost pixels, as
// often as the kernel needs.
void GaussianBlur(MutableImage& image, double sigma, int radius_x, int radius_y);

}  // namespace headrace
