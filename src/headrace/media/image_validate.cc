#include <algorithm>
#include <cmath>
#include <utility>

#include "headrace/media/image_program.h"
#include "headrace/media/image_view.h"

namespace headrace {
namespace {

Status ValidateSize(const char* name, int height, int width) {
  for (const int side : {height, width}) {
    if (side < 1 || side > kOutputSideMax) {
      return InvalidArgument(name, ": a side must be from 1 to ", kOutputSideMax, ", not ", side);
    }
  }
  if (int64_t{height} * width > kOutputPixelsMax) {
    return InvalidArgument(name, ": a size of ", height, " by ", width, " is more than ",
                           kOutputPixelsMax, " pixels");
  }
  return {};
}

Status ValidateRange(const char* name, double low, double high) {
  if (low > 0 && low <= high && std::isfinite(high)) return {};
  return InvalidArgument("random_resized_crop: ", name,
                         " must be a finite range with 0 < low <= high, not (", low, ", ", high,
                         ")");
}

Status Validate(const DecodeImage& op) {
  if (op.channels != 1 && op.channels != 3) {
    return InvalidArgument("decode_image: channels must be 1 or 3, not ", op.channels);
  }
  if (op.pixels_max < 1) {
    return InvalidArgument("decode_image: the pixel limit must be positive, not ", op.pixels_max);
  }
  return {};
}

Status Validate(const Resize& op) {
  return ValidateSize("resize", op.height, op.width == 0 ? op.height : op.width);
}

Status Validate(const CenterCrop& op) { return ValidateSize("center_crop", op.height, op.width); }

Status Validate(const RandomResizedCrop& op) {
  HR_RETURN_IF_ERROR(ValidateSize("random_resized_crop", op.height, op.width));
  HR_RETURN_IF_ERROR(ValidateRange("scale", op.scale_min, op.scale_max));
  return ValidateRange("ratio", op.ratio_min, op.ratio_max);
}

Status Validate(const RandomFlip& op) {
  if (op.probability >= 0 && op.probability <= 1) return {};
  return InvalidArgument("random_flip: the probability must be from 0 to 1, not ", op.probability);
}

Status Validate(const Normalize& op) {
  const size_t means = op.mean.size();
  const size_t deviations = op.deviation.size();
  if (means < 1 || means > 4 || deviations < 1 || deviations > 4 ||
      (means != deviations && means != 1 && deviations != 1)) {
    return InvalidArgument(
        "normalize: mean and deviation each need one value, or one for each of up to 4 channels, "
        "not ",
        means, " and ", deviations, " values");
  }
  // The kernel works in pixel levels, so the values must stay finite when scaled to those.
  for (const float mean : op.mean) {
    if (!std::isfinite(255 * mean)) {
      return InvalidArgument("normalize: a mean must be finite, not ", mean);
    }
  }
  for (const float deviation : op.deviation) {
    if (!std::isfinite(255 * deviation) || deviation == 0) {
      return InvalidArgument("normalize: a deviation must be finite and nonzero, not ", deviation);
    }
  }
  return {};
}

}  // namespace

Status ValidateImageProgram(const ImageProgram& program) {
  if (program.decode) HR_RETURN_IF_ERROR(Validate(*program.decode));
  for (const ImageOp& op : program.ops) {
    HR_RETURN_IF_ERROR(std::visit([](const auto& each) { return Validate(each); }, op));
  }
  if (!program.normalize) return {};
  HR_RETURN_IF_ERROR(Validate(*program.normalize));
  const size_t values =
      std::max(program.normalize->mean.size(), program.normalize->deviation.size());
  if (program.decode && values != 1 && std::cmp_not_equal(values, program.decode->channels)) {
    return InvalidArgument("normalize: ", values, " values do not fit decode_image with channels=",
                           program.decode->channels);
  }
  return {};
}

}  // namespace headrace
