// center_crop: the middle of an image, padded with black if the image is too small.
#include "headrace/stages/image/fusion.h"

namespace headrace {
namespace {

Status CheckCenterCrop(const v1::Stage& stage) {
  return CheckImageSize(stage.image().center_crop().height(), stage.image().center_crop().width());
}

void AppendCenterCrop(const v1::ImageStage& stage, FusedStages& stages) {
  const v1::ImageStage::Size& size = stage.center_crop();
  stages.program.ops.emplace_back(
      CenterCrop{static_cast<int>(size.height()), static_cast<int>(size.width())});
}

const bool kCenterCropRegistered = RegisterImageStage(
    v1::ImageStage::kCenterCrop, {"center_crop", CheckCenterCrop, AppendCenterCrop});

}  // namespace
}  // namespace headrace
