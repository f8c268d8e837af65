// random_flip: mirrors left and right, with some probability.
#include "headrace/stages/image/fusion.h"

namespace headrace {
namespace {

Status CheckRandomFlip(const v1::Stage& stage) {
  return CheckFraction("p", stage.image().random_flip());
}

void AppendRandomFlip(const v1::ImageStage& stage, FusedStages& stages) {
  stages.program.ops.emplace_back(RandomFlip{stage.random_flip()});
}

const bool kRandomFlipRegistered = RegisterImageStage(
    v1::ImageStage::kRandomFlip, {"random_flip", CheckRandomFlip, AppendRandomFlip});

}  // namespace
}  // namespace headrace
