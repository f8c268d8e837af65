#include "headrace/pipeline/mix_shuffle.h"

#include <algorithm>

#include "headrace/pipeline/mix_order.h"

namespace headrace {
namespace {

// Whether a shuffle gives the same samples before the stage as after it.
bool PassesShuffleOn(const PlannedStage& planned) {
  return planned.Is<effect::OneToOne, effect::Repeat, effect::Filter>();
}

bool HasWholeMix(const Plan& plan) {
  return plan.mix_order && std::ranges::all_of(plan.indexed_stages, PassesShuffleOn);
}

// How many of an input's stages come before its permutation: all, or those before it becomes
// endless. None if there is no such place.
std::optional<size_t> PlaceOfPermutation(const Plan& input) {
  size_t place = input.indexed_stages.size();
  for (uint64_t length = input.length; length == kEndless;) {
    if (place == 0 || !PassesShuffleOn(input.indexed_stages[place - 1])) return std::nullopt;
    length = input.indexed_stages[--place].input_length;
  }
  return place;
}

bool CanShuffleInputs(const Plan& plan) {
  return HasWholeMix(plan) && std::ranges::all_of(plan.inputs, [](const Plan& input) {
           return CanShuffleInputs(input) || PlaceOfPermutation(input);
         });
}

}  // namespace

bool HasIndexedSchedule(const Plan& plan) {
  return plan.mix_order && plan.mix_order->has_schedule();
}

PlannedStage PermutationStage(uint64_t id, uint64_t length) {
  static const StageKind kind = {.name = "shuffle",
                                 .check = NoCheck,
                                 .effect = nullptr,
                                 .random_access = RandomAccess{SameLength, FindShuffled},
                                 .cursor = nullptr};
  return {{}, &kind, effect::Shuffle{}, id, length};
}

bool ShuffleMixInputs(Plan& plan, uint64_t id) {
  if (!CanShuffleInputs(plan)) return false;
  const uint64_t inner_id = MixKey(id, kStagesMax);  // Unlike those of the input's own stages.
  for (Plan& input : plan.inputs) {
    if (ShuffleMixInputs(input, inner_id)) continue;
    PlannedStages& stages = input.indexed_stages;
    const auto place = stages.begin() + static_cast<ptrdiff_t>(PlaceOfPermutation(input).value());
    const uint64_t length = place == stages.end() ? input.length : place->input_length;
    stages.insert(place, PermutationStage(inner_id, length));
  }
  return true;
}

Status CheckScheduleIsKept(const Plan& plan) {
  if (!HasIndexedSchedule(plan) ||
      std::ranges::none_of(plan.indexed_stages, &PlannedStage::Is<effect::Shuffle>)) {
    return {};
  }
  return InvalidArgument(
      "this shuffle() would undo the schedule of the mix before it; shuffle the mix's inputs "
      "instead");
}

}  // namespace headrace
