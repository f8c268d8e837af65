// random_resized_crop: a random box, resized.
#include <cmath>

#include "headrace/stages/image/fusion.h"
#include "headrace/stages/image/geometry_settings.h"

namespace headrace {
namespace {

Status CheckRandomResizedCrop(const v1::Stage& stage) {
  const auto check = [](const char* argument, double low, double high) -> Status {
    if (low > 0 && low <= high && std::isfinite(high)) return {};
    return InvalidArgument(argument, " must be a finite range with 0 < low <= high, not (", low,
                           ", ", high, ")");
  };
  const v1::ImageStage::RandomResizedCrop& crop = stage.image().random_resized_crop();
  HR_RETURN_IF_ERROR(CheckImageSize(crop.size().height(), crop.size().width()));
  HR_RETURN_IF_ERROR(check("scale", crop.scale_min(), crop.scale_max()));
  for (const int kind : crop.interpolations()) HR_RETURN_IF_ERROR(CheckInterpolation(kind));
  return check("ratio", crop.ratio_min(), crop.ratio_max());
}

void AppendRandomResizedCrop(const v1::ImageStage& stage, FusedStages& stages) {
  const v1::ImageStage::RandomResizedCrop& crop = stage.random_resized_crop();
  std::vector<Interpolation> kinds;
  for (const int kind : crop.interpolations()) kinds.push_back(InterpolationOf(kind));
  if (kinds.empty()) kinds.push_back(Interpolation::kBilinear);
  stages.program.ops.emplace_back(RandomResizedCrop{
      static_cast<int>(crop.size().height()), static_cast<int>(crop.size().width()),
      crop.scale_min(), crop.scale_max(), crop.ratio_min(), crop.ratio_max(), std::move(kinds)});
}

const bool kRandomResizedCropRegistered =
    RegisterImageStage(v1::ImageStage::kRandomResizedCrop,
                       {"random_resized_crop", CheckRandomResizedCrop, AppendRandomResizedCrop});

}  // namespace
}  // namespace headrace
