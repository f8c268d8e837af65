// resize: to a height and a width or, with a width of zero, the shorter side to the height.
#include "headrace/stages/image/fusion.h"
#include "headrace/stages/image/geometry_settings.h"

namespace headrace {
namespace {

Status CheckResize(const v1::Stage& stage) {
  const v1::ImageStage::Resize& resize = stage.image().resize();
  const bool keeps_ratio = resize.width() == 0;
  HR_RETURN_IF_ERROR(
      CheckImageSize(resize.height(), keeps_ratio ? resize.height() : resize.width()));
  HR_RETURN_IF_ERROR(CheckInterpolation(resize.interpolation()));
  if (!resize.has_max_size()) return {};
  if (!keeps_ratio) return InvalidArgument("max_size needs a size of one number, not a pair");
  return CheckRange("max_size", resize.max_size(), resize.height(), kOutputSideMax);
}

void AppendResize(const v1::ImageStage& stage, FusedStages& stages) {
  const v1::ImageStage::Resize& resize = stage.resize();
  Resize op{static_cast<int>(resize.height()), static_cast<int>(resize.width()),
            InterpolationOf(resize.interpolation())};
  if (resize.has_max_size()) op.side_max = static_cast<int>(resize.max_size());
  stages.program.ops.emplace_back(op);
}

const bool kResizeRegistered =
    RegisterImageStage(v1::ImageStage::kResize, {"resize", CheckResize, AppendResize});

}  // namespace
}  // namespace headrace
