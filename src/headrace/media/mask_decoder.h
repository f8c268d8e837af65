// Reads an image file as a mask: the numbers that it stores, and not the colours that they show.
#pragma once

#include <cstdint>
#include <string_view>

#include "headrace/base/buffer.h"
#include "headrace/base/status.h"
#include "headrace/media/image_view.h"
#include "headrace/tensor/tensor.h"

namespace headrace {

struct DecodeMask {
  int64_t pixels_max = kOutputPixelsMax;
  bool exif_orientation = false;
  bool takes_jpeg = true;  // Its compression makes up values wherever two regions meet.
};

// Gives [height, width], or [height, width, channels] if a pixel has several numbers. Any damage is
// a DataError, even such as a picture is read with. Calls `allocator` once. Thread-safe.
StatusOr<Tensor> DecodeMaskFile(std::string_view file, const DecodeMask& options,
                                Allocator& allocator);

}  // namespace headrace
