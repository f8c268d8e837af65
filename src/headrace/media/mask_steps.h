// Moves a mask's values as an image's pixels have moved. It never blends two of them.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "headrace/base/buffer.h"
#include "headrace/base/status.h"
#include "headrace/media/image_step.h"

namespace headrace {

// A result of more bytes is a DataError.
inline constexpr size_t kMaskBytesMax = size_t{1} << 33;

// `values` holds `planes` packed masks of the first step's size, one after another. `fill` is the
// pixel for what padding and warps uncover, and so tells a pixel's size. Each pixel comes from
// where that of an image would with Interpolation::kNearest. There is at least one step.
// Thread-safe.
StatusOr<Buffer> MoveMaskPlanes(const Buffer& values, size_t planes, std::string_view fill,
                                std::span<const ImageStep> steps, Allocator& allocator);

}  // namespace headrace
