// Changes of an image's colours, in place. Each takes an image of 1 or 3 channels, and gives the
// same bytes on every CPU.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "headrace/media/pixel_op.h"

namespace headrace {

// As Pillow's ImageEnhance, to within a level. A factor of 1 changes nothing, and one of 0 gives
// black, the image's mean gray, and each pixel's own gray. The factor must be finite.
void AdjustBrightness(MutableImage& image, float factor);
void AdjustContrast(MutableImage& image, float factor);
void AdjustSaturation(MutableImage& image, float factor);

// Turns each pixel's hue by that share of the colour circle, to the nearest level.
void AdjustHue(MutableImage& image, float turn);

// Gives Pillow's convert("L"), in each of 1 or 3 `channels`.
void ConvertToGray(MutableImage& image, int channels);

// Inverts the levels from `threshold` up.
void Solarize(MutableImage& image, double threshold);

using LevelTable = std::array<uint8_t, 256>;
// Looks each level up. There is one table, or one for each channel.
void MapLevels(MutableImage& image, std::span<const LevelTable> tables);

}  // namespace headrace
