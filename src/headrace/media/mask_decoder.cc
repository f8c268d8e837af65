#include "headrace/media/mask_decoder.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "headrace/media/image_decoder.h"
#include "headrace/media/image_orientation.h"

namespace headrace {
namespace {

// A pixel of up to so many bytes counts as one towards `pixels_max`, and a wider one as several.
constexpr int kMaskPixelBytes = 4;

Status CheckMaskSize(const ImageSize& size, int64_t pixels_max) {
  const int weight = (size.channels + kMaskPixelBytes - 1) / kMaskPixelBytes;
  if (std::max(size.height, size.width) <= kInputSideMax &&
      int64_t{size.height} * size.width * weight <= pixels_max) {
    return {};
  }
  return DataError("a mask ", size.height, " high and ", size.width,
                   " wide is too large; the limits are max_pixels=", pixels_max, ", of ",
                   kMaskPixelBytes, " bytes each, and ", kInputSideMax, " pixels a side");
}

StatusOr<Tensor> ReadMask(ImageDecoder& decoder, std::string_view file, const DecodeMask& options,
                          Allocator& allocator) {
  decoder.KeepStoredValues();
  HR_ASSIGN_OR_RETURN(const ImageSize stored, decoder.ReadHeader(file, 0));
  HR_RETURN_IF_ERROR(CheckMaskSize(stored, options.pixels_max));
  const Orientation orientation(decoder.FindOrientation(file, options.exif_orientation));
  decoder.SeekAllDamage();
  ScratchPair scratch;
  HR_ASSIGN_OR_RETURN(ImageView view, decoder.ReadPixels(WholeBox(stored), scratch[0]));
  if (const std::string damage = decoder.damage(); !damage.empty()) return DataError(damage);
  if (!orientation.IsUpright()) view = orientation.TurnUpright(view, scratch[1]);

  HR_ASSIGN_OR_RETURN(Buffer values, allocator.Allocate(PackedBytes(view.size)));
  for (int y = 0; y < view.size.height; ++y) {
    std::memcpy(values.data() + y * RowBytes(view.size), view.Row(y), RowBytes(view.size));
  }
  Shape shape = {view.size.height, view.size.width};
  const int channels = view.size.channels / static_cast<int>(ItemSize(decoder.value_type()));
  if (channels > 1) shape.push_back(channels);
  return Tensor(decoder.value_type(), std::move(shape), std::move(values));
}

}  // namespace

StatusOr<Tensor> DecodeMaskFile(std::string_view file, const DecodeMask& options,
                                Allocator& allocator) {
  HR_ASSIGN_OR_RETURN(const auto decoder, NewDecoderFor(file, options.pixels_max));
  if (!options.takes_jpeg && std::string_view(decoder->format()) == "JPEG") {
    return DataError(
        "it is a JPEG file, whose compression makes up values where regions meet; to take them as "
        "they are, call decode_mask() first");
  }
  try {
    return ReadMask(*decoder, file, options, allocator);
  } catch (const std::bad_alloc&) {
    return Error(StatusCode::kResourceExhausted, "out of memory for a mask");
  }
}

}  // namespace headrace
