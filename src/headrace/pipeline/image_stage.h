// The native image stages.
#pragma once

#include <memory>
#include <span>

#include "headrace/pipeline/plan.h"
#include "headrace/pipeline/transform.h"

namespace headrace {

Status ValidateImageStage(const v1::ImageStage& stage);

// One transform for as many of the leading image stages as can run as one, which are removed from
// `stages`. If it gives images of one size, it writes them side by side, where batch() finds them.
std::shared_ptr<const Transform> FuseImageStages(std::span<const PlannedStage>& stages,
                                                 const Describer& describer);

}  // namespace headrace
