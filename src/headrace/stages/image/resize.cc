// resize: to a height and a width or, with a width of zero, the shorter side to the height.
#include "headrace/stages/image/fusion.h"

namespace headrace {
namespace {

Status CheckResize(const v1::Stage& stage) {
  const v1::ImageStage::Resize& size = stage.image().resize();
  return CheckImageSize(size.height(), size.width() == 0 ? size.height() : size.width());
}

void AppendResize(const v1::ImageStage& stage, FusedStages& stages) {
  stages.program.ops.emplace_back(
      Resize{static_cast<int>(stage.resize().height()), static_cast<int>(stage.resize().width())});
}

const bool kResizeRegistered =
    RegisterImageStage(v1::ImageStage::kResize, {"resize", CheckResize, AppendResize});

}  // namespace
}  // namespace headrace
