// How many lanes a pipeline gets, and how many splits a source with inputs is cut into.
#pragma once

#include "headrace/pipeline/plan.h"

namespace headrace {

inline constexpr uint64_t kDefaultLanesOnDemandMax = 256;
// Lanes must get nearly equal shares of an input, or they would end at different times.
inline constexpr uint64_t kInputSplitsPerLaneMin = 16;

// Whether the source lacks random access.
inline bool IsSequential(const v1::Source& source) {
  return HasAccess(source, Access::kSplits) || HasAccess(source, Access::kInputs);
}

// For a plan that has its stages. `asked` is zero if the data is to decide.
uint32_t CountLanes(const Plan& plan, bool sequential_source, uint32_t asked);

// Whether assigning the source's splits round-robin gives each of `lanes` about as much data.
bool DividesEvenly(const v1::Source& source, uint64_t lanes);

// For a source with inputs, inside `depth` others: as many splits as its inputs suggest, or fewer
// if too much data would then be read by every lane.
StatusOr<uint64_t> CountMergedSplits(const v1::Source& source, int depth,
                                     const v1::Division& division);

}  // namespace headrace
