// The stages of a pipeline in the order in which they run, and which may follow which.
#pragma once

#include <vector>

#include "headrace/pipeline/registry.h"

namespace headrace {

using PlannedStages = std::vector<PlannedStage>;

// Checks the settings of one stage. Its id is left at zero.
StatusOr<PlannedStage> PlanStage(const v1::Stage& stage);

// The pipeline's own stages, checked and with their ids. A partition has moved ahead of the stages
// that leave it the same samples, so that it sees them in a fixed order and the other part is never
// computed. `in_rounds`: the job is coordinated.
StatusOr<PlannedStages> OrderStages(const v1::Pipeline& pipeline, bool in_rounds);

// Whether a stage of the source's inputs, at any depth, passes the test.
bool AnyInputStage(const v1::Source& source, bool (*test)(const PlannedStage&));

// Whether the pipeline skips samples after a shuffle, and so would skip others in a second pass.
bool SkipsReshuffled(const v1::Pipeline& pipeline);
// The error for a second epoch or pass of such a pipeline.
Status ReshuffledSkip();

}  // namespace headrace
