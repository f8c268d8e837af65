#include "headrace/pipeline/mix_plan.h"

#include <algorithm>
#include <numeric>

#include "headrace/pipeline/lane_count.h"
#include "headrace/pipeline/mix_schedule.h"
#include "headrace/pipeline/repeated_inputs.h"

namespace headrace {
namespace {

// Each lane keeps a position in, and perhaps a window of, each of its inputs.
constexpr uint64_t kLanesTimesInputsMax = 1024;
// Of the mix's weight: what a typical lane may lack, unless it has this many inputs' splits to mix,
constexpr double kAbsentWeightMax = 0.2;
constexpr double kMixedSplitsMin = 8;
// and what may be in shares of uncertain size.
constexpr double kUncertainWeightMax = 0.1;
// Of unknown size, if the shares of two inputs must end at about the same time.
constexpr uint64_t kSplitsForEqualEnds = 64;
// What a period lasts in a lane of the mean rate: so many samples or units, or else batches.
// Shorter periods would keep the lanes from working at the same time, and longer ones mix them
// worse.
constexpr uint64_t kPeriodSamples = 8;
constexpr uint64_t kPeriodUnits = 32;
constexpr uint64_t kPeriodBatches = 2;

// An input that has a weight.
struct DrawnInput {
  const v1::Source& source;
  const Plan& plan;
  double weight = 0;  // Its greatest part of the mix in any phase.
  bool never_ends = false;
  bool is_lasting = false;  // It has a weight in the last phase.
  int number = 0;
  uint64_t lanes = 0;  // The most that it fills.
};

std::vector<DrawnInput> DrawnInputs(const v1::Source::Mix& mix, std::span<const Plan> plans) {
  const MixSchedule schedule(mix);
  std::vector<double> greatest(plans.size());
  for (size_t phase = 0; phase < schedule.phases(); ++phase) {
    const std::span<const double> weights = schedule.weights(phase);
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (size_t i = 0; i < plans.size(); ++i) greatest[i] = std::max(greatest[i], weights[i] / sum);
  }
  std::vector<DrawnInput> inputs;
  for (size_t i = 0; i < plans.size(); ++i) {
    const v1::Source& source = mix.inputs(static_cast<int>(i)).pipeline().source();
    if (!schedule.IsDrawn(i)) continue;
    inputs.push_back({source, plans[i], greatest[i], NeverEnds(plans[i], source),
                      schedule.IsDrawn(i, schedule.phases() - 1), static_cast<int>(i),
                      plans[i].lanes});
  }
  return inputs;
}

bool HasSchedule(const v1::Source::Mix& mix) {
  return !mix.changes_at().empty() || std::ranges::any_of(mix.inputs(), [](const auto& input) {
    return HasSchedule(input.pipeline().source().mix());
  });
}

bool IsMerged(const Plan& plan, const v1::Division& division) {
  return !plan.is_input && !plan.on_demand && !division.is_unmerged();
}

// Whether each lane must find the mix's end for itself.
bool EndsInLanes(const Plan& plan, const v1::Division& division) {
  return !IsMerged(plan, division) ||
         std::ranges::any_of(plan.lane_stages, &PlannedStage::Is<effect::Repeat>);
}

// The most lanes in which the mix has its proportions and its end.
uint64_t MixLanesMax(const Plan& plan, const v1::Source::Mix& mix,
                     std::span<const DrawnInput> inputs, const v1::Division& division) {
  // On demand, a lane of the mix may have to wait until another has ended.
  if (plan.on_demand &&
      (HasSchedule(mix) || std::ranges::any_of(inputs, &DrawnInput::never_ends))) {
    return 1;
  }
  // An outer mix can keep up with lanes of different rates, if those never change.
  const bool is_steady = plan.is_input && !division.is_unmerged() && !HasSchedule(mix) &&
                         std::ranges::all_of(inputs, &DrawnInput::never_ends);
  const bool needs_all = !IsMerged(plan, division) && !is_steady;
  const bool needs_finite = mix.stops_at_first() && EndsInLanes(plan, division);
  uint64_t lasting = 0;
  for (const DrawnInput& input : inputs) {
    if (input.is_lasting) lasting = std::max(lasting, input.lanes);
  }
  uint64_t most = kLanesMax;
  for (const DrawnInput& input : inputs) {
    if (needs_all || (needs_finite && !input.never_ends)) most = std::min(most, input.lanes);
    // A lane with no lasting input ends when its weights do. If some lanes lacked this input, the
    // merge could not tell that from the input's end.
    if (mix.stops_at_first() && !input.never_ends && !input.is_lasting) {
      most = std::min(most, std::max(lasting, input.lanes));
    }
  }
  return most;
}

// How many lanes would have work enough.
uint64_t MixLanesForData(const Plan& plan, std::span<const DrawnInput> inputs) {
  uint64_t useful = 1;
  uint64_t for_size = 0;
  for (const DrawnInput& input : inputs) {
    const bool has_ranges = input.plan.split_length > 0;
    const uint64_t samples_min = std::max(SamplesPerLaneMin(plan), SamplesPerLaneMin(input.plan));
    useful = std::max(
        useful, has_ranges ? DistinctLength(input.plan) / samples_min : uint64_t{input.plan.lanes});
    for_size = std::max(for_size, LanesForSize(plan, input.plan, input.source));
  }
  return std::max(
      std::min(useful, kDefaultLanesOfSmallJobs),
      std::min({for_size, DefaultLanesMax(plan), kLanesTimesInputsMax / inputs.size()}));
}

// Whether so many lanes would have about equal rates, well mixed batches and predictable shares.
bool SuitsInputs(uint64_t lanes, std::span<const DrawnInput> inputs, uint64_t unknown_splits_min,
                 bool needs_equal_shares) {
  double heaviest = 0;  // The part of the mix that one split supplies.
  double absent = 0;
  double uncertain = 0;
  for (const DrawnInput& input : inputs) {
    const uint64_t parts = input.plan.lanes;
    const bool is_whole = parts == 1;
    const bool has_splits = HasAccess(input.source, Access::kSplits) && !is_whole;
    const double unevenness = has_splits ? std::max(1.0, input.source.unevenness()) : 1;
    heaviest = std::max(heaviest, input.weight * unevenness / static_cast<double>(parts));
    absent += input.weight * static_cast<double>(lanes - std::min(lanes, parts)) /
              static_cast<double>(lanes);
    const bool is_unknown = input.source.bytes() == 0 && input.source.split_lengths().empty();
    if (has_splits && ((is_unknown && input.source.length() < unknown_splits_min * lanes) ||
                       (needs_equal_shares && !DividesEvenly(input.source, lanes)))) {
      uncertain += input.weight;
    }
  }
  heaviest *= static_cast<double>(lanes);
  return heaviest <= kEvenSplitsMax && uncertain <= kUncertainWeightMax &&
         (absent <= kAbsentWeightMax || heaviest * kMixedSplitsMin <= 1);
}

// For each of `inputs`.
std::vector<uint64_t> EvenLanesOf(const v1::Source::Mix& mix, std::span<const DrawnInput> inputs) {
  std::vector<uint64_t> lanes;
  for (const DrawnInput& input : inputs) {
    lanes.push_back(LanesForEvenPasses(mix, input.number, input.plan));
  }
  return lanes;
}

// Whether a mix of so many lanes keeps its end, even rates and mixed batches, with each input in no
// more of them than `even` says. The answer is the same whichever lanes were asked for.
bool AffordsEvenPasses(uint64_t lanes, const Plan& plan, const v1::Source::Mix& mix,
                       std::vector<DrawnInput> inputs, std::span<const uint64_t> even,
                       const v1::Division& division) {
  bool is_narrowed = false;
  double heaviest = 0;  // In lanes of the mean rate: the most that a narrowed share supplies.
  double absent = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    DrawnInput& input = inputs[i];
    const bool is_lane_mix = input.plan.split_length == 0 && !input.plan.inputs.empty();
    if (is_lane_mix && even[i] < lanes) return false;
    input.lanes = is_lane_mix ? lanes : std::min(lanes, input.lanes);
    if (even[i] < input.lanes) {
      is_narrowed = true;
      input.lanes = even[i];
      heaviest = std::max(heaviest,
                          input.weight * static_cast<double>(lanes) / static_cast<double>(even[i]));
    }
    absent += input.weight * static_cast<double>(lanes - input.lanes) / static_cast<double>(lanes);
  }
  if (!is_narrowed) return true;
  return IsMerged(plan, division) && MixLanesMax(plan, mix, inputs, division) >= lanes &&
         heaviest <= kEvenSplitsMax &&
         (absent <= kAbsentWeightMax || heaviest * kMixedSplitsMin <= 1);
}

}  // namespace

uint32_t CountMixLanes(const Plan& plan, const v1::Source::Mix& mix, std::span<const Plan> inputs,
                       const v1::Division& division) {
  const std::vector<DrawnInput> drawn = DrawnInputs(mix, inputs);
  const uint64_t most = MixLanesMax(plan, mix, drawn, division);
  if (division.lanes() > 0) return std::min<uint64_t>(most, division.lanes());

  const bool needs_equal_ends = mix.stops_at_first() && EndsInLanes(plan, division) &&
                                std::ranges::count(drawn, false, &DrawnInput::never_ends) > 1;
  const uint64_t splits_min = needs_equal_ends ? kSplitsForEqualEnds : kSplitsForEvenShare;
  uint64_t lanes = std::min(most, MixLanesForData(plan, drawn));
  const std::vector<uint64_t> even = EvenLanesOf(mix, drawn);
  const bool has_order = !plan.on_demand && !division.is_unmerged();
  const auto suits = [&](uint64_t count) {
    return SuitsInputs(count, drawn, splits_min, division.is_unmerged()) &&
           (!has_order || AffordsEvenPasses(count, plan, mix, drawn, even, division));
  };
  while (lanes > 1 && !suits(lanes)) --lanes;
  return lanes;
}

void NarrowRepeatedInputs(Plan& plan, const v1::Source::Mix& mix, const v1::Division& division) {
  const std::vector<DrawnInput> drawn = DrawnInputs(mix, plan.inputs);
  const std::vector<uint64_t> even = EvenLanesOf(mix, drawn);
  if (!AffordsEvenPasses(plan.length, plan, mix, drawn, even, division)) return;
  for (size_t i = 0; i < drawn.size(); ++i) {
    plan.inputs[drawn[i].number].lanes = std::min(drawn[i].lanes, even[i]);
  }
}

Plan::Mix RulesOfMix(const Plan& plan, const v1::Source::Mix& mix, const v1::Division& division) {
  const bool has_periods = IsMerged(plan, division) && plan.length > 1;
  const bool reads_ahead = std::ranges::any_of(plan.lane_stages, [](const PlannedStage& planned) {
    const auto* batch = planned.As<effect::Batch>();
    return planned.Is<effect::Shuffle, effect::Join>() || (batch && batch->has_buckets());
  });
  const uint64_t unit = mix.has_by() ? kPeriodUnits : kPeriodSamples;
  return {.unit = has_periods ? plan.length * unit : 0,
          .units = DivideUp(kPeriodBatches * GuessTurnLength(plan, mix.has_by()), unit),
          .marks_ends = has_periods && mix.stops_at_first() && !EndsInLanes(plan, division),
          .is_even = division.is_unmerged() &&
                     std::ranges::any_of(DrawnInputs(mix, plan.inputs), &DrawnInput::never_ends),
          .mark_delay = GuessTurnLength(plan, false) + (reads_ahead ? kReadChunk : 0)};
}

bool NeverEnds(const Plan& input, const v1::Source& source) {
  bool is_endless = input.length == kEndless;
  if (input.split_length == 0 && !input.inputs.empty()) {
    const std::vector<DrawnInput> inner = DrawnInputs(source.mix(), input.inputs);
    is_endless = source.mix().stops_at_first()
                     ? std::ranges::all_of(inner, &DrawnInput::never_ends)
                     : std::ranges::any_of(inner, &DrawnInput::never_ends);
  }
  for (const PlannedStage& planned : input.lane_stages) {
    if (const auto* repeat = planned.As<effect::Repeat>()) {
      is_endless = repeat->passes == kEndless || (is_endless && repeat->passes > 0);
    }
    if (const auto* slice = planned.As<effect::Slice>()) is_endless &= slice->take == kEndless;
  }
  return is_endless && input.length > 0;
}

}  // namespace headrace
