// A shuffle after an indexed mix permutes each input, and not the mix's output. So the weights and
// their schedule hold in every prefix, and each epoch draws on all of an input that outlasts it.
#pragma once

#include "headrace/pipeline/plan.h"

namespace headrace {

// Whether the source is an indexed mix with a schedule, which a permutation of its output would
// undo.
bool HasIndexedSchedule(const Plan& plan);

// A stage that permutes `length` indices, keyed as stage `id`.
PlannedStage PermutationStage(uint64_t id, uint64_t length);

// Does the work of a shuffle with this `id` that follows the plan's indexed stages. Returns false,
// and changes nothing, unless the source is an indexed mix and those stages keep all its samples.
bool ShuffleMixInputs(Plan& plan, uint64_t id);

// Fails if the plan permutes the output of a mix that has a schedule.
Status CheckScheduleIsKept(const Plan& plan);

}  // namespace headrace
