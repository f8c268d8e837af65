// random_crop: a box of one size at a random place, after any padding.
#include "headrace/stages/image/fusion.h"
#include "headrace/stages/image/geometry_settings.h"

namespace headrace {
namespace {

Status CheckRandomCrop(const v1::Stage& stage) {
  const v1::ImageStage::RandomCrop& crop = stage.image().random_crop();
  HR_RETURN_IF_ERROR(CheckImageSize(crop.size().height(), crop.size().width()));
  return CheckPadding(crop.padding());
}

void AppendRandomCrop(const v1::ImageStage& stage, FusedStages& stages) {
  const v1::ImageStage::RandomCrop& crop = stage.random_crop();
  stages.program.ops.emplace_back(RandomCrop{static_cast<int>(crop.size().height()),
                                             static_cast<int>(crop.size().width()),
                                             PadOf(crop.padding()), crop.pad_if_needed()});
}

const bool kRandomCropRegistered = RegisterImageStage(
    v1::ImageStage::kRandomCrop, {"random_crop", CheckRandomCrop, AppendRandomCrop});

}  // namespace
}  // namespace headrace
