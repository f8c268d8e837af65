#include "headrace/stages/image/geometry_settings.h"

#include "headrace/pipeline/registry.h"

namespace headrace {

Status CheckInterpolation(int interpolation) {
  if (v1::ImageStage::Interpolation_IsValid(interpolation)) return {};
  return InvalidArgument("there is no interpolation ", interpolation);
}

Interpolation InterpolationOf(int interpolation) {
  if (interpolation == v1::ImageStage::BICUBIC) return Interpolation::kBicubic;
  if (interpolation == v1::ImageStage::NEAREST) return Interpolation::kNearest;
  return Interpolation::kBilinear;
}

Status CheckFill(const google::protobuf::RepeatedField<int64_t>& fill) {
  if (fill.empty() || fill.size() > 4) {
    return InvalidArgument("fill must have 1 to 4 levels, not ", fill.size());
  }
  for (const int64_t level : fill) HR_RETURN_IF_ERROR(CheckRange("fill", level, 0, 255));
  return {};
}

Status CheckPadding(const v1::ImageStage::Padding& padding) {
  if (padding.sides_size() != 4) {
    return InvalidArgument("padding must have 4 sides, not ", padding.sides_size());
  }
  for (const int64_t side : padding.sides()) {
    HR_RETURN_IF_ERROR(CheckRange("padding", side, -kOutputSideMax, kOutputSideMax));
  }
  if (!v1::ImageStage::PadMode_IsValid(padding.mode())) {
    return InvalidArgument("there is no padding_mode ", padding.mode());
  }
  return CheckFill(padding.fill());
}

PadImage PadOf(const v1::ImageStage::Padding& padding) {
  // In the order of the message's.
  constexpr PadMode kModes[] = {PadMode::kConstant, PadMode::kEdge, PadMode::kReflect,
                                PadMode::kSymmetric};
  const auto side = [&](int i) { return static_cast<int>(padding.sides(i)); };
  return {.left = side(0),
          .top = side(1),
          .right = side(2),
          .bottom = side(3),
          .mode = kModes[padding.mode()],
          .fill = {padding.fill().begin(), padding.fill().end()}};
}

}  // namespace headrace
