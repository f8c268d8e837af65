// How the axes of a tensor make an image, or the frames of a clip.
#pragma once

#include <cstddef>
#include <cstdint>

#include "headrace/media/image_view.h"
#include "headrace/tensor/element.h"

namespace headrace {

struct ImageLayout {
  DType dtype = DType::kUint8;
  ImageSize size;
  bool channels_first = false;
  bool has_channel_axis = true;  // A gray image may be [height, width].
  bool is_clip = false;          // Its first axis counts frames.
  int64_t frames = 1;

  size_t FrameBytes() const { return PackedBytes(size) * ItemSize(dtype); }
  Shape shape() const;
};

// One image or frame, packed.
struct ImageArray {
  char* data = nullptr;
  ImageLayout layout;
};

// The DataError for a value that decoding cannot take. It says what to do.
Status NotAnImageFile(const Element& value, bool is_batch);

// For uint8 pixels with their channels last. A DataError if `value` is anything else. In a batch, a
// fourth axis is not taken for a clip's: all of its images would get one draw.
StatusOr<ImageLayout> LayoutOfPixels(const Element& value, bool is_batch);

// Likewise, but also for floating-point values and for channels that come first. The channels are
// on whichever end has at most 4; if both do, that is a DataError unless the values are uint8.
StatusOr<ImageLayout> LayoutOfArray(const Element& value, bool is_batch);

}  // namespace headrace
