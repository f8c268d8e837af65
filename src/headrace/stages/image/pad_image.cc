// pad_image: adds a border.
#include "headrace/stages/image/fusion.h"
#include "headrace/stages/image/geometry_settings.h"

namespace headrace {
namespace {

Status CheckPadImage(const v1::Stage& stage) { return CheckPadding(stage.image().pad_image()); }

void AppendPadImage(const v1::ImageStage& stage, FusedStages& stages) {
  stages.program.ops.emplace_back(PadOf(stage.pad_image()));
}

const bool kPadImageRegistered =
    RegisterImageStage(v1::ImageStage::kPadImage, {"pad_image", CheckPadImage, AppendPadImage});

}  // namespace
}  // namespace headrace
