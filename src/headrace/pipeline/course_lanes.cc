#include "headrace/pipeline/course_lanes.h"

#include <algorithm>

namespace headrace {

LanePosition LanePosition::Read(const v1::Position& saved, uint64_t skip_rules) {
  const std::span<const uint64_t> words(saved.words().data(), saved.words().size());
  PositionReader reader(words);
  LanePosition position{reader.Next()};
  std::ranges::copy(reader.Take(2 * skip_rules), std::back_inserter(position.skips));
  position.skips.resize(2 *
                        std::min<uint64_t>(skip_rules, uint64_t{kSourceInputsMax} * kStagesMax));
  position.reach = Reach::Read(reader);
  std::ranges::copy(reader.Take(words.size()), std::back_inserter(position.cursors));
  return position;
}

Position LanePosition::Words() const {
  if (cursors.empty()) return {};
  Position words = {digest};
  words.insert(words.end(), skips.begin(), skips.end());
  reach.AppendTo(words);
  words.insert(words.end(), cursors.begin(), cursors.end());
  return words;
}

bool HoldsNothing(const PlannedStage& planned) {
  const auto* batch = planned.As<effect::Batch>();
  return batch ? !batch->has_buckets()
               : !planned.Is<effect::Expand, effect::Join, effect::Shuffle>();
}

size_t CountRepeats(const Plan& plan) {
  return std::ranges::count_if(plan.lane_stages, &PlannedStage::Is<effect::Repeat>);
}

std::string StrictHolderOf(const Plan& plan) {
  for (size_t i = 0; i < plan.lane_stages.size(); ++i) {
    const PlannedStage& planned = plan.lane_stages[i];
    const auto* join = planned.As<effect::Join>();
    if (HoldsNothing(planned) || (join && join->finds_its_place && FollowsSource(plan, i)))
      continue;
    return absl::StrCat(planned.kind->name.get(), "()");
  }
  return "";
}

Status CheckLanesCanChange(const Plan& plan, size_t outer_repeats) {
  if (plan.has_shard_point) {
    return InvalidArgument("each lane reads all of the data, because of sharding= or lanes=");
  }
  if (CountRepeats(plan) + outer_repeats <= 1) return {};
  return InvalidArgument("the data passes through more than one repeat() that runs in lanes");
}

void NoteBegunDocument(Reach& reach, v1::Course& course) {
  v1::Course::BegunDocument& document = *course.add_documents();
  document.set_key(reach.key);
  document.set_tokens(std::exchange(reach.tokens, 0));
}

}  // namespace headrace
