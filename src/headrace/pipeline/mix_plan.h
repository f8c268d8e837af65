// Plans a mix that runs in lanes, from plan version 2 on.
//
// Each input is divided between as many of the lanes as it has splits for, and no split is read
// twice. A lane draws an input at its weight times the lane's share of it, so lanes have different
// rates, and the merge evens that out by LaneMarks. Where no merge can, every lane must have a
// share of each input that matters, and the mix has fewer lanes.
#pragma once

#include <span>

#include "headrace/pipeline/plan.h"

namespace headrace {

// How many lanes the mix has. `plan` has its stages, and `inputs` have been planned with the lanes
// of `division`, which are zero if the data is to decide.
uint32_t CountMixLanes(const Plan& plan, const v1::Source::Mix& mix, std::span<const Plan> inputs,
                       const v1::Division& division);

// For a job's finished plan: keeps each repeated input to as few of the lanes as end its passes
// together, if the mix can afford that. With its default lanes it can. A change of course must not
// move an input, so a course brings each input's lanes instead.
void NarrowRepeatedInputs(Plan& plan, const v1::Source::Mix& mix, const v1::Division& division);

// For a plan that has its lanes and its inputs.
Plan::Mix RulesOfMix(const Plan& plan, const v1::Source::Mix& mix, const v1::Division& division);

// Whether a mix's input goes on for ever, provided that it has any sample.
bool NeverEnds(const Plan& input, const v1::Source& source);

}  // namespace headrace
