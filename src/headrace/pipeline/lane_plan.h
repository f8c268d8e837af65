// The second half of planning: cuts the data into splits, and divides them between lanes.
#pragma once

#include <functional>

#include "headrace/pipeline/plan.h"

namespace headrace {

inline bool IsShardPoint(const PlannedStage& planned) { return planned.Is<effect::ShardPoint>(); }

// For a stage that keeps random access.
inline StatusOr<uint64_t> LengthAfter(const PlannedStage& planned, uint64_t length) {
  return planned.kind->random_access.get()->length(planned.stage, length);
}

// Plans one input of a source that merges lanes.
using InputPlanner =
    std::function<StatusOr<Plan>(const v1::Pipeline& input, const v1::Division&, bool shuffled)>;

// For a plan that has its length, its indexed stages and its lane stages, which this may rearrange.
// `shuffled`: it is an input, and its source wants it read in a random order.
Status PlanLanes(Plan& plan, const v1::Source& source, const v1::Division& division, bool shuffled,
                 const InputPlanner& plan_input);

}  // namespace headrace
