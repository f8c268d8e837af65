// Changes of tone that the augmentation policies use. Each works on an image of 1 or 3 channels,
// and on each channel by itself.
#pragma once

#include "headrace/media/pixel_op.h"

namespace headrace {

// Keeps the highest `bits` of each level, which is from 0 to 8.
void Posterize(MutableImage& image, int bits);
// Adds `amount`, from 0 to 128, to each level below 128.
void SolarizeAdd(MutableImage& image, int amount);
// Stretches the levels, so that the least becomes 0 and the greatest 255.
void AutoContrast(MutableImage& image);
// Flattens the histogram, as Pillow's ImageOps.equalize does.
void Equalize(MutableImage& image);

// Moves each pixel but those of the border away from the mean of its neighbourhood. A `factor` of 0
// gives that mean, and 1 changes nothing. It is at most 100.
void AdjustSharpness(MutableImage& image, double factor);
// Pillow's GaussianBlur filter, which is three box blurs. `sigma` is at most 10.
void BlurByBoxes(MutableImage& image, double sigma);

}  // namespace headrace
