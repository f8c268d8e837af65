// normalize: (pixel / 255 - mean) / std, computed in float32.
#include <algorithm>
#include <cmath>

#include "headrace/media/image_values.h"
#include "headrace/stages/image/fusion.h"

namespace headrace {
namespace {

DType NormalizedType(const v1::ImageStage::Normalize& normalize) {
  return DTypeNamed(normalize.dtype()).value_or(DType::kFloat32);
}

// The lists must have been checked.
Status CheckNormalizedType(const v1::ImageStage::Normalize& normalize) {
  const std::string& name = normalize.dtype();
  if (!name.empty() && name != "float32" && name != "float16" && name != "bfloat16") {
    return InvalidArgument("dtype must be float32, float16 or bfloat16, not ", name);
  }
  if (NormalizedType(normalize) != DType::kFloat16) return {};
  for (int c = 0; c < std::max(normalize.mean_size(), normalize.deviation_size()); ++c) {
    const float mean = normalize.mean(c % normalize.mean_size());
    const float deviation = normalize.deviation(c % normalize.deviation_size());
    if (std::max(mean, 1 - mean) / std::abs(deviation) > kFloat16Max) {
      return InvalidArgument("a mean of ", mean, " and a std of ", deviation,
                             " give values that float16 cannot hold");
    }
  }
  return {};
}

Status CheckNormalize(const v1::Stage& stage) {
  const v1::ImageStage::Normalize& normalize = stage.image().normalize();
  const int means = normalize.mean_size();
  const int deviations = normalize.deviation_size();
  if (means < 1 || means > 4 || deviations < 1 || deviations > 4 ||
      (means != deviations && means != 1 && deviations != 1)) {
    return InvalidArgument(
        "mean and std each need one value, or one for each of up to 4 channels, not ", means,
        " and ", deviations, " values");
  }
  // The kernel works in pixel levels, so the values must stay finite when scaled to those.
  for (const float mean : normalize.mean()) {
    if (!std::isfinite(255 * mean)) return InvalidArgument("mean must be finite, not ", mean);
  }
  for (const float deviation : normalize.deviation()) {
    if (!std::isfinite(255 * deviation) || deviation == 0) {
      return InvalidArgument("std must be finite and nonzero, not ", deviation);
    }
  }
  return CheckNormalizedType(normalize);
}

void AppendNormalize(const v1::ImageStage& stage, FusedStages& stages) {
  const auto& normalize = stage.normalize();
  stages.program.normalize = Normalize{{normalize.mean().begin(), normalize.mean().end()},
                                       {normalize.deviation().begin(), normalize.deviation().end()},
                                       normalize.channels_first(),
                                       NormalizedType(normalize)};
}

const bool kNormalizeRegistered =
    RegisterImageStage(v1::ImageStage::kNormalize,
                       {"normalize", CheckNormalize, AppendNormalize, ImagePhase::kNormalize});

}  // namespace
}  // namespace headrace
