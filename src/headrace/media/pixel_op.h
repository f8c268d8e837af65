// The operations of an ImageProgram that need a whole image, such as a change of its colours.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "headrace/base/random.h"
#include "headrace/base/status.h"
#include "headrace/media/image_step.h"
#include "headrace/media/image_view.h"

namespace headrace {

// Packed pixels that may be changed. Scratch::kSlackBytes of room follow them.
class MutableImage {
 public:
  // `pixels` is what `scratch[0]` has reserved. Borrows `scratch` and `steps`.
  MutableImage(uint8_t* pixels, const ImageSize& size, ScratchPair& scratch,
               std::vector<ImageStep>& steps)
      : pixels_(pixels), size_(size), scratch_(scratch), steps_(steps) {}

  const ImageSize& size() const { return size_; }
  std::span<uint8_t> pixels() { return {pixels_, PackedBytes(size_)}; }
  ImageView view() const { return ImageView::Packed(pixels_, size_); }

  // Calls `write(view(), result)`. The packed pixels of `size` at `result` then become the image.
  template <typename Write>
  void Replace(ImageSize size, Write write) {
    uint8_t* result = scratch_[1].Reserve(PackedBytes(size));
    write(view(), result);
    std::swap(scratch_[0], scratch_[1]);
    pixels_ = result;
    size_ = size;
  }

  // An operation that moves pixels must tell how.
  void AddStep(const ImageStep& step) { steps_.push_back(step); }

 private:
  uint8_t* pixels_;
  ImageSize size_;
  ScratchPair& scratch_;
  std::vector<ImageStep>& steps_;
};

// Thread-safe.
class PixelOp {
 public:
  virtual ~PixelOp() = default;
  // All frames of a clip get the same `random`. A DataError if the image does not suit it.
  virtual Status Apply(MutableImage& image, Random& random) const = 0;
  // Its stage's, for errors.
  virtual const char* name() const = 0;
};

// For an operation that has no meaning for alpha.
inline Status CheckGrayOrRgb(const ImageSize& size) {
  if (size.channels == 1 || size.channels == 3) return {};
  return DataError("expected an image of 1 or 3 channels, but got the shape [", size.height, ", ",
                   size.width, ", ", size.channels, "]");
}

}  // namespace headrace
