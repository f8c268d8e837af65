// random_vertical_flip: mirrors top and bottom, with some probability.
#include "headrace/stages/image/fusion.h"

namespace headrace {
namespace {

Status CheckRandomVerticalFlip(const v1::Stage& stage) {
  return CheckFraction("p", stage.image().random_vertical_flip());
}

void AppendRandomVerticalFlip(const v1::ImageStage& stage, FusedStages& stages) {
  stages.program.ops.emplace_back(RandomFlip{stage.random_vertical_flip(), true});
}

const bool kRandomVerticalFlipRegistered =
    RegisterImageStage(v1::ImageStage::kRandomVerticalFlip,
                       {"random_vertical_flip", CheckRandomVerticalFlip, AppendRandomVerticalFlip});

}  // namespace
}  // namespace headrace
