// What a mix must know of an input that has a repeat.
#pragma once

#include <span>

#include "headrace/pipeline/plan.h"

namespace headrace {

// The most lanes that can share input `number` of a mix and still end its passes at about the same
// time. A lane starts its share again when that ends, so this takes shares whose sizes are known,
// or so large that their differences average out. It depends on no weight and no other input.
uint64_t LanesForEvenPasses(const v1::Source::Mix& mix, int number, const Plan& input);

// An input that is repeated without end must not be what stops a mix. This fails if its plan shows
// that it would, since it is empty. Otherwise the lanes find out, and fail with EmptyRepeatedInput.
Status CheckRepeatedInputs(const v1::Source::Mix& mix, std::span<const Plan> inputs);
// `label` is for example "input 'web' of mix".
Status EmptyRepeatedInput(const std::string& label);

}  // namespace headrace
