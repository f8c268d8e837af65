#include "headrace/stages/image/image_array.h"

#include <algorithm>
#include <climits>
#include <optional>

namespace headrace {
namespace {

std::optional<ImageLayout> FindLayout(const Element& value, bool is_batch, bool channels_first) {
  const auto* tensor = value.As<Tensor>();
  if (tensor == nullptr) return std::nullopt;
  Shape shape = tensor->shape();
  ImageLayout layout{.dtype = tensor->dtype(), .channels_first = channels_first};
  if (shape.size() == 4 && !is_batch && shape[0] > 0) {
    layout.is_clip = true;
    layout.frames = shape[0];
    shape.erase(shape.begin());
  } else if (shape.size() == 2 && !channels_first) {
    layout.has_channel_axis = false;
    shape.push_back(1);
  }
  if (shape.size() != 3) return std::nullopt;
  if (channels_first) std::ranges::rotate(shape, shape.begin() + 1);
  if (shape[0] > INT_MAX || shape[1] > INT_MAX || shape[2] > 4) return std::nullopt;
  layout.size = ImageSize(shape[0], shape[1], shape[2]);
  return layout;
}

bool HoldsNormalizedValues(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBfloat16 || dtype == DType::kFloat32;
}

const char* CureForNoFile(const Element& value) {
  if (const auto* blob = value.As<Blob>()) {
    if (blob->kind == Blob::Kind::kText) return "; read a path's file in a map() first";
    return "; give a Pillow image as numpy.array(image), which needs no decode_image(), or have "
           "Hugging Face keep the file, with cast_column(name, datasets.Image(decode=False))";
  }
  if (value.As<Tensor>()) return "; pixels need no decode_image()";
  return value.As<Nest>() ? "; name the image's field in the first argument" : "";
}

const char* CureForNoImage(const Element& value, bool is_batch) {
  const auto* blob = value.As<Blob>();
  if (blob)
    return blob->kind == Blob::Kind::kBytes ? "; call decode_image() first" : CureForNoFile(value);
  if (value.As<Nest>()) return CureForNoFile(value);
  if (is_batch) return "; image stages come before batch()";
  const std::optional<ImageLayout> last = FindLayout(value, is_batch, false);
  const std::optional<ImageLayout> layout = last ? last : FindLayout(value, is_batch, true);
  if (!layout) return "";
  if (HoldsNormalizedValues(layout->dtype)) return "; only random_erase() can follow normalize()";
  return last ? "" : "; its channels must come last";
}

Status NotAnImage(const char* expected, const Element& value, bool is_batch) {
  return DataError("expected one ", expected, ", but got ", value.Describe(),
                   CureForNoImage(value, is_batch));
}

}  // namespace

Status NotAnImageFile(const Element& value, bool is_batch) {
  return DataError("expected the bytes of an image file, but got ", value.Describe(),
                   is_batch ? "; image stages come before batch()" : CureForNoFile(value));
}

Shape ImageLayout::shape() const {
  Shape shape = {size.height, size.width};
  if (channels_first) {
    shape.insert(shape.begin(), size.channels);
  } else if (has_channel_axis || size.channels != 1) {
    shape.push_back(size.channels);
  }
  if (is_clip) shape.insert(shape.begin(), frames);
  return shape;
}

StatusOr<ImageLayout> LayoutOfPixels(const Element& value, bool is_batch) {
  const std::optional<ImageLayout> layout = FindLayout(value, is_batch, false);
  if (layout && layout->dtype == DType::kUint8) return *layout;
  return NotAnImage("uint8 image of [height, width, channels]", value, is_batch);
}

StatusOr<ImageLayout> LayoutOfArray(const Element& value, bool is_batch) {
  const std::optional<ImageLayout> last = FindLayout(value, is_batch, false);
  const std::optional<ImageLayout> first = FindLayout(value, is_batch, true);
  const std::optional<ImageLayout> layout = last ? last : first;
  if (!layout || (layout->dtype != DType::kUint8 && !HoldsNormalizedValues(layout->dtype))) {
    return NotAnImage("uint8 image, or a normalised one", value, is_batch);
  }
  if (last && first && layout->dtype != DType::kUint8) {
    return DataError("the channels of ", value.Describe(), " could be first or last");
  }
  return *layout;
}

}  // namespace headrace
