#include "headrace/pipeline/repeated_inputs.h"

#include <algorithm>
#include <numeric>

#include "headrace/pipeline/lane_count.h"
#include "headrace/pipeline/mix_schedule.h"

namespace headrace {
namespace {

// What a share needs for chance to change its size by well under 1%: so many samples if their
// lengths count, or if only a filter makes it uncertain.
constexpr uint64_t kEvenShareDocuments = 1 << 16;
constexpr uint64_t kEvenShareSamples = 1 << 14;
// Files may differ in kind. A share has many, and data that is small does without more lanes.
constexpr uint64_t kEvenShareBytes = 256 << 20;
constexpr uint64_t kEvenShareUnknownSplits = 64;

// What holds for the samples of an input, by its own stages and those after it.
struct InputUse {
  bool is_repeated = false;
  bool is_filtered = false;
  bool counts_lengths = false;
};

bool HasSeveralPasses(const Plan& plan) {
  const auto repeats = [](const PlannedStage& planned) {
    const auto* repeat = planned.As<effect::Repeat>();
    return repeat && repeat->passes > 1;
  };
  return std::ranges::any_of(plan.indexed_stages, repeats) ||
         std::ranges::any_of(plan.lane_stages, repeats) ||
         (plan.mix_order && std::ranges::any_of(plan.inputs, HasSeveralPasses));
}

uint64_t CountEvenShares(const v1::Source& source, const Plan& plan, InputUse use) {
  use.is_repeated |= HasSeveralPasses(plan);
  for (const PlannedStage& planned : plan.lane_stages) {
    use.is_filtered |= !planned.Is<effect::OneToOne, effect::Shuffle, effect::Repeat>();
    use.counts_lengths |= planned.Is<effect::Join, effect::Expand>();
  }
  if (HasAccess(source, Access::kInputs) && !plan.mix_order) {
    const MixSchedule schedule(source.mix());
    use.counts_lengths |= source.mix().has_by();
    uint64_t shares = kLanesMax;
    for (int i = 0; i < source.mix().inputs_size(); ++i) {
      if (!schedule.IsDrawn(i)) continue;
      const v1::Source& inner = source.mix().inputs(i).pipeline().source();
      // What is in one split or sample stays in one lane.
      if (plan.inputs[i].length <= 1 && plan.inputs[i].inputs.empty()) continue;
      shares = std::min(shares, CountEvenShares(inner, plan.inputs[i], use));
    }
    return shares;
  }
  const auto& lengths = source.split_lengths();
  const bool has_ranges = plan.split_length > 0;
  const bool is_counted =
      (has_ranges || !lengths.empty()) && !use.is_filtered && !use.counts_lengths;
  if (!use.is_repeated || is_counted || plan.length == 0) return kLanesMax;
  const uint64_t samples_min = use.counts_lengths ? kEvenShareDocuments : kEvenShareSamples;
  if (has_ranges) return DistinctLength(plan) / samples_min;
  uint64_t for_size = source.length() / kEvenShareUnknownSplits;
  if (!lengths.empty()) {
    for_size = std::accumulate(lengths.begin(), lengths.end(), uint64_t{0}) / samples_min;
  } else if (source.bytes() > 0) {
    for_size = source.bytes() / kEvenShareBytes;
  }
  return std::min(for_size, source.length() / kInputSplitsPerLaneMin);
}

// Whether it has no sample, and would have no end if it had one.
bool RepeatsNothing(const Plan& plan) {
  bool is_endless = false;
  for (const PlannedStages* stages : {&plan.indexed_stages, &plan.lane_stages}) {
    for (const PlannedStage& planned : *stages) {
      if (const auto* repeat = planned.As<effect::Repeat>()) {
        is_endless = repeat->passes == kEndless || (is_endless && repeat->passes > 0);
      }
      if (const auto* slice = planned.As<effect::Slice>()) is_endless &= slice->take == kEndless;
    }
  }
  return is_endless && plan.length == 0;
}

}  // namespace

uint64_t LanesForEvenPasses(const v1::Source::Mix& mix, int number, const Plan& input) {
  const v1::Source& source = mix.inputs(number).pipeline().source();
  return std::clamp<uint64_t>(CountEvenShares(source, input, {.counts_lengths = mix.has_by()}), 1,
                              kLanesMax);
}

Status CheckRepeatedInputs(const v1::Source::Mix& mix, std::span<const Plan> inputs) {
  if (!mix.stops_at_first()) return {};
  const MixSchedule schedule(mix);
  for (int i = 0; i < mix.inputs_size(); ++i) {
    if (RepeatsNothing(inputs[i]) && schedule.IsDrawn(i)) {
      return EmptyRepeatedInput(InputLabel(mix, i) + " of mix");
    }
  }
  return {};
}

Status EmptyRepeatedInput(const std::string& label) {
  return DataError(label, " has no samples to repeat; check its files and filters, or give it a ",
                   "weight of 0");
}

}  // namespace headrace
