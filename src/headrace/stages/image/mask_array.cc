#include "headrace/stages/image/mask_array.h"

#include "headrace/media/mask_decoder.h"
#include "headrace/media/mask_steps.h"
#include "headrace/stages/field_values.h"
#include "headrace/tensor/pad.h"
#include "headrace/tensor/stack.h"

namespace headrace {
namespace {

bool HasSizeAt(const Shape& shape, size_t axis, const ImageSize& size) {
  return axis + 2 <= shape.size() && shape[axis] == size.height && shape[axis + 1] == size.width;
}

Status MaskOfAnotherSize(const Tensor& mask, const ImageSize& size) {
  const bool is_turned = HasSizeAt(mask.shape(), 0, ImageSize(size.width, size.height, 1));
  return DataError("it is ", mask.Describe(), ", but the image is ", size.height, " high and ",
                   size.width, " wide",
                   is_turned ? "; if a camera turned it, see decode_image's exif_orientation" : "");
}

StatusOr<MaskArray> MaskOfArray(const Tensor& array, const MaskSource& source) {
  const Shape& shape = array.shape();
  const size_t rank = shape.size();
  const bool ends_in_size = rank >= 2 && HasSizeAt(shape, rank - 2, source.size);
  const bool ends_in_channels = rank >= 3 && HasSizeAt(shape, rank - 3, source.size);
  if (!ends_in_size && !ends_in_channels) return MaskOfAnotherSize(array, source.size);
  if (ends_in_size && ends_in_channels && !(source.has_planes && rank == 3)) {
    return DataError("it is ", array.Describe(), ", which could end in [height, width] or in ",
                     "[height, width, channels]; instance masks can be named in labels= too");
  }
  return MaskArray{array, rank - (ends_in_size ? 2 : 3)};
}

StatusOr<MaskArray> MaskOfItem(const Element& value, const MaskSource& source,
                               Allocator& allocator) {
  if (const auto* array = value.As<Tensor>(); array && !IsString(array->dtype())) {
    return MaskOfArray(*array, source);
  }
  const std::optional<std::string_view> file = FileBytesOf(value);
  if (!file) {
    return DataError("it is ", value.Describe(),
                     ", but a mask is an array of numbers or the bytes of an image file");
  }
  const DecodeMask options{
      .pixels_max = std::max(kOutputPixelsMax, int64_t{source.size.height} * source.size.width),
      .exif_orientation = source.exif_orientation,
      .takes_jpeg = false};
  HR_ASSIGN_OR_RETURN(Tensor mask, DecodeMaskFile(*file, options, allocator));
  if (!HasSizeAt(mask.shape(), 0, source.size)) return MaskOfAnotherSize(mask, source.size);
  return MaskArray{std::move(mask), 0};
}

}  // namespace

StatusOr<MaskArray> ReadMaskArray(const Element& value, const MaskSource& source,
                                  Allocator& allocator) {
  const Nest* list = value.As<Nest>();
  if (list == nullptr || list->kind == Nest::Kind::kDict || list->items.empty()) {
    return MaskOfItem(value, source, allocator);
  }
  const auto describe = [](size_t item) { return absl::StrCat("item ", item); };
  std::vector<Element> planes;
  size_t row_axis = 0;
  for (const Element& item : list->items) {
    StatusOr<MaskArray> plane = MaskOfItem(item, {source.size, source.exif_orientation}, allocator);
    if (!plane.ok()) return WithContext(plane.status(), describe(planes.size()));
    row_axis = plane->row_axis + 1;
    planes.emplace_back(std::move(plane->values));
  }
  std::vector<Element*> rows;
  rows.reserve(planes.size());
  for (Element& plane : planes) rows.push_back(&plane);
  HR_ASSIGN_OR_RETURN(const Element stacked, Stack(rows, allocator, describe));
  return MaskArray{*stacked.As<Tensor>(), row_axis};
}

StatusOr<Tensor> MoveMaskArray(const MaskArray& mask, double fill, std::span<const ImageStep> steps,
                               Allocator& allocator) {
  const DType dtype = mask.values.dtype();
  HR_ASSIGN_OR_RETURN(const std::string item, PadItem(dtype, fill, "mask_fill: it"));
  if (steps.empty()) return mask.values;
  Shape shape = mask.values.shape();
  shape[mask.row_axis] = steps.back().to.height;
  shape[mask.row_axis + 1] = steps.back().to.width;
  if (mask.values.data().size() == 0) return Tensor(dtype, std::move(shape), Buffer::Allocate(0));

  size_t planes = 1;
  for (size_t axis = 0; axis < mask.row_axis; ++axis) planes *= shape[axis];
  const size_t channels = shape.size() > mask.row_axis + 2 ? shape.back() : 1;
  const Buffer pixel = Buffer::Allocate(channels * item.size());
  FillWith(pixel, item);
  HR_ASSIGN_OR_RETURN(Buffer moved,
                      MoveMaskPlanes(mask.values.data(), planes, pixel.view(), steps, allocator));
  return Tensor(dtype, std::move(shape), std::move(moved));
}

}  // namespace headrace
