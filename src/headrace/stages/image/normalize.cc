// normalize: float32 (pixel / 255 - mean) / std.
#include <cmath>

#include "headrace/stages/image/fusion.h"

namespace headrace {
namespace {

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
  return {};
}

void AppendNormalize(const v1::ImageStage& stage, FusedStages& stages) {
  const auto& normalize = stage.normalize();
  stages.program.normalize = Normalize{{normalize.mean().begin(), normalize.mean().end()},
                                       {normalize.deviation().begin(), normalize.deviation().end()},
                                       normalize.channels_first()};
}

const bool kNormalizeRegistered =
    RegisterImageStage(v1::ImageStage::kNormalize,
                       {"normalize", CheckNormalize, AppendNormalize, ImagePhase::kNormalize});

}  // namespace
}  // namespace headrace
