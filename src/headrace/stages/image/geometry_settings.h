// The settings that several of the stages that move pixels have.
#pragma once

#include "headrace/media/image_program.h"
#include "headrace/proto/image.pb.h"

namespace headrace {

// Each takes a v1::ImageStage::Interpolation.
Status CheckInterpolation(int interpolation);
Interpolation InterpolationOf(int interpolation);

Status CheckFill(const google::protobuf::RepeatedField<int64_t>& fill);
Status CheckPadding(const v1::ImageStage::Padding& padding);
PadImage PadOf(const v1::ImageStage::Padding& padding);

}  // namespace headrace
