// How many lanes a pipeline gets, and how many splits a source with inputs is cut into.
#pragma once

#include "headrace/pipeline/plan.h"

namespace headrace {

inline constexpr uint64_t kDefaultLanesOnDemandMax = 256;
// Only a large job gets more by default.
inline constexpr uint64_t kDefaultLanesOfSmallJobs = 16;
// A split this much larger than the mean still counts as equal.
inline constexpr double kEvenSplitsMax = 1.1;
// With this many splits of unknown size, a lane's share counts as about equal to the others.
inline constexpr uint64_t kSplitsForEvenShare = 8;
// Lanes must get nearly equal shares of an input, or they would end at different times.
inline constexpr uint64_t kInputSplitsPerLaneMin = 16;

// Whether the source lacks random access.
inline bool IsSequential(const v1::Source& source) {
  return HasAccess(source, Access::kSplits) || HasAccess(source, Access::kInputs);
}

// For a plan that has its stages. `asked` is zero if the data is to decide.
uint32_t CountLanes(const Plan& plan, const v1::Source& source, uint32_t asked);

// By default, if their number is known.
uint64_t SamplesPerLaneMin(const Plan& job);
// How many lanes of `job` would each have plenty to do with the data of `plan`, which is that job
// or one of its inputs.
uint64_t LanesForSize(const Plan& job, const Plan& plan, const v1::Source& source);
// The most that a job gets by default, however large it is.
uint64_t DefaultLanesMax(const Plan& job);
// The samples of the indexed stages, without their repeats.
uint64_t DistinctLength(const Plan& plan);

// About how many samples of its source a lane takes for one turn in the merge, or how many tokens.
uint64_t GuessTurnLength(const Plan& plan, bool in_tokens);

// How many splits a lane reads at a time, if they are shuffled.
uint32_t CountInterleaved(const Plan& plan, const v1::Source& source);

// Whether assigning the source's splits round-robin gives each of `lanes` about as much data.
bool DividesEvenly(const v1::Source& source, uint64_t lanes);

// For a source with inputs, inside `depth` others: the most splits that it can have. Under plan
// version 1, as many as its inputs suggest, or fewer if every lane would then read too much.
StatusOr<uint64_t> CountMergedSplits(const v1::Source& source, int depth,
                                     const v1::Division& division);

}  // namespace headrace
