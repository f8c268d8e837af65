#include "headrace/pipeline/lane_plan.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "headrace/pipeline/lane_count.h"
#include "headrace/pipeline/mix_plan.h"
#include "headrace/pipeline/mix_shuffle.h"
#include "headrace/pipeline/repeated_inputs.h"

namespace headrace {
namespace {

using v1::Division;

// Taking this few samples is a look at the data, for which one lane is no loss.
constexpr uint64_t kPeekMax = 1024;
constexpr uint64_t kSplitLengthMax = 64;
// With so many ranges in each lane, the lanes of a mix's input begin a pass at about the same time.
constexpr uint64_t kInputRangesPerLaneMin = 64;
// A period of ranges lasts so many samples or batches of each lane, whichever is more.
constexpr uint64_t kRangePeriodSamples = 256;
constexpr uint64_t kRangePeriodBatches = 8;

constexpr char kOneLaneWarning[] =
    "this pipeline runs as one lane, on one worker, because take(), skip() or shard(count, index) "
    "counts samples whose number is not known in advance; move it next to the source, or pass "
    "lanes=1. In an ordered job, take() and skip() may also come last, after batch()";

// Whether it picks samples by their number in the whole dataset.
bool CountsSamples(const PlannedStage& planned) {
  return planned.Is<effect::Slice, effect::Stride>();
}

// The first of the stages that see only a lane's share of the data.
PlannedStages::iterator FirstDivided(PlannedStages& stages) {
  const auto point = std::ranges::find_if(stages, IsShardPoint);
  return point == stages.end() ? stages.begin() : point + 1;
}

bool CountsDividedData(PlannedStages& stages) {
  return std::ranges::any_of(FirstDivided(stages), stages.end(), CountsSamples);
}

bool MayPermuteIndices(const Plan& plan) {
  return plan.length != kEndless && !HasIndexedSchedule(plan);
}

// Makes the indexed stages end with a permutation of their output, keyed as stage `id`.
void PermuteIndices(Plan& plan, uint64_t id) {
  plan.indexed_stages.push_back(PermutationStage(id, plan.length));
}

// A window alone shuffles sorted data badly, so the lanes' first shuffle also reorders their input,
// provided that no stage before it depends on the order.
void ShuffleAtTheSource(Plan& plan, bool sequential_source) {
  bool window_needed = false;
  for (auto stage = plan.lane_stages.begin(); stage != plan.lane_stages.end(); ++stage) {
    if (CountsSamples(*stage) || stage->Is<effect::Batch>()) return;
    window_needed |= stage->Is<effect::Expand, effect::Repeat, effect::Join>();
    if (!stage->Is<effect::Shuffle>()) continue;
    if (sequential_source) {
      plan.shuffle_splits = true;
    } else if (ShuffleMixInputs(plan, stage->id)) {
      if (!window_needed) plan.lane_stages.erase(stage);
    } else if (MayPermuteIndices(plan)) {
      PermuteIndices(plan, stage->id);
      if (!window_needed) plan.lane_stages.erase(stage);
    }
    return;
  }
}

// Moves to the reader the slices that only one-to-one stages follow.
void SliceAtTheReader(Plan& plan) {
  PlannedStages& stages = plan.lane_stages;
  auto stage = stages.end();
  while (stage != stages.begin() && stage[-1].Is<effect::Slice, effect::OneToOne>()) --stage;
  while (stage != stages.end()) {
    const auto* slice = stage->As<effect::Slice>();
    if (!slice) {
      ++stage;
      continue;
    }
    plan.skip = std::min(kLengthMax, plan.skip + std::min(kLengthMax, slice->skip));
    plan.take = *LengthAfter(*stage, plan.take);
    stage = stages.erase(stage);
  }
}

// A slice of single samples always counts them in the source's order, which takes one lane.
// Otherwise take(n) and skip(n).batch(), the usual way to hold out a validation set, would overlap.
bool SlicesSamples(PlannedStages& stages) {
  const auto batch = std::ranges::find_if(stages, &PlannedStage::Is<effect::Batch>);
  const auto first = std::min(FirstDivided(stages), batch);
  return std::ranges::any_of(first, batch, &PlannedStage::Is<effect::Slice>);
}

void DivideRoundRobin(Plan& plan) {
  const bool slices_samples = SlicesSamples(plan.lane_stages);
  SliceAtTheReader(plan);
  if (plan.lanes > 1 && (slices_samples || CountsDividedData(plan.lane_stages))) {
    plan.lanes = 1;
    if (plan.take > kPeekMax) plan.warning = kOneLaneWarning;
  }
}

// Every lane runs the whole pipeline, and keeps its share of the result.
void DivideAtTheEnd(Plan& plan) {
  std::erase_if(plan.lane_stages, IsShardPoint);
  plan.lane_stages.push_back({.effect = effect::ShardPoint{}});
  plan.has_shard_point = true;
}

// An input has as many of its source's `lanes` as it can fill. Under plan version 1 it has them
// all, and may be read whole by each.
void DivideAsInput(Plan& plan, bool sequential_source, bool shuffled, uint32_t lanes) {
  plan.lanes = lanes > 0 ? lanes : kLanesMax;
  if (plan.is_v1) {
    if (lanes > 1 && CountsDividedData(plan.lane_stages)) DivideAtTheEnd(plan);
  } else if (plan.length > 0) {
    plan.lanes =
        CountsDividedData(plan.lane_stages) ? 1 : std::min<uint64_t>(plan.lanes, plan.length);
  }
  if (!shuffled || std::ranges::any_of(plan.lane_stages, CountsSamples)) return;
  plan.shuffle_splits = sequential_source;
  if (ShuffleMixInputs(plan, kStagesMax + 1)) return;
  if (!sequential_source && MayPermuteIndices(plan)) PermuteIndices(plan, kStagesMax + 1);
}

// On demand, a lane never sees a pass end, so each repeat moves to before the place where the data
// is divided. Returns the repeats that now apply to the list of splits.
PlannedStages DivideOnDemand(Plan& plan, const Division& division) {
  PlannedStages& stages = plan.lane_stages;
  if (CountsDividedData(stages)) {
    const auto is_peek = [](const PlannedStage& planned) {
      return planned.Is<effect::Slice>() && planned.As<effect::Slice>()->take <= kPeekMax;
    };
    if (plan.lanes > 1 && division.sharding() != Division::OFF &&
        std::ranges::none_of(stages, is_peek)) {
      plan.warning = kOneLaneWarning;
    }
    DivideAtTheEnd(plan);
    plan.lanes = 1;
  }
  const auto first = FirstDivided(stages) - (plan.has_shard_point ? 1 : 0);
  const auto others =
      std::stable_partition(first, stages.end(), std::mem_fn(&PlannedStage::Is<effect::Repeat>));
  if (plan.has_shard_point) return {};
  PlannedStages repeats(first, others);
  stages.erase(first, others);
  return repeats;
}

StatusOr<std::vector<Plan>> PlanInputs(const v1::Source& source, const InputPlanner& plan_input,
                                       bool shuffled, Division division) {
  std::vector<Plan> plans;
  for (const auto& input : InputsOf(source)) {
    if (division.has_plan_v1()) {
      const bool even = DividesEvenly(input.pipeline().source(), division.lanes());
      division.set_sharding(even ? Division::FILE_OR_DATA : Division::DATA);
    }
    HR_ASSIGN_OR_RETURN(plans.emplace_back(), plan_input(input.pipeline(), division, shuffled));
  }
  return plans;
}

Division DivisionOfInputs(const Division& outer, uint32_t lanes) {
  Division division;
  division.set_lanes(lanes);
  division.set_has_plan_v1(outer.has_plan_v1());
  division.set_is_unmerged(outer.is_unmerged());
  return division;
}

// The length of a pass, if the indexed stages repeat and keep the passes' bounds. Or else kEndless.
uint64_t PassLength(const Plan& plan) {
  uint64_t length = kEndless;
  for (const PlannedStage& planned : plan.indexed_stages | std::views::reverse) {
    const auto* slice = planned.As<effect::Slice>();
    if (planned.Is<effect::Repeat>()) {
      length = std::max<uint64_t>(1, planned.input_length);
    } else if (!planned.Is<effect::OneToOne>() && (!slice || slice->skip > 0)) {
      break;
    }
  }
  return length;
}

// Cuts the indexed stages' output into splits.
void CutIntoRanges(Plan& plan) {
  uint64_t parts = plan.on_demand ? kDefaultLanesOnDemandMax : plan.lanes;
  uint64_t length = plan.length;
  if (plan.is_input) parts *= plan.is_v1 ? kInputSplitsPerLaneMin : kInputRangesPerLaneMin;
  if (plan.is_input && !plan.is_v1) length = std::min(length, DistinctLength(plan));
  const uint64_t most = plan.on_demand && plan.lane_stages.empty() ? 1 : kSplitLengthMax;
  plan.split_length = std::clamp<uint64_t>(length / parts, 1, most);
  plan.splits = DivideUp(plan.length, plan.split_length);
  if (plan.is_v1 || plan.on_demand) return;
  if (plan.is_input) {
    plan.periods = {PassLength(plan)};
  } else if (!plan.has_shard_point) {
    plan.periods = {
        PassLength(plan), plan.lanes * kRangePeriodSamples,
        DivideUp(kRangePeriodBatches * GuessTurnLength(plan, false), kRangePeriodSamples)};
  }
}

}  // namespace

Status PlanLanes(Plan& plan, const v1::Source& source, const Division& division, bool shuffled,
                 const InputPlanner& plan_input) {
  const bool sequential_source = IsSequential(source) && !plan.mix_order;
  const bool has_inputs = HasAccess(source, Access::kInputs) && !plan.mix_order;
  plan.has_shard_point = std::ranges::any_of(plan.lane_stages, IsShardPoint);
  plan.on_demand = division.on_demand();
  ShuffleAtTheSource(plan, sequential_source);
  uint32_t asked = division.lanes();
  if (has_inputs && !plan.is_v1 && !plan.has_shard_point) {
    HR_ASSIGN_OR_RETURN(
        const std::vector<Plan> inputs,
        PlanInputs(source, plan_input, plan.shuffle_splits, DivisionOfInputs(division, asked)));
    plan.length = asked = CountMixLanes(plan, source.mix(), inputs, division);
  }
  PlannedStages repeats;
  if (plan.is_input) {
    DivideAsInput(plan, sequential_source, shuffled, asked);
  } else {
    plan.lanes = CountLanes(plan, source, asked);
    if (plan.on_demand) {
      repeats = DivideOnDemand(plan, division);
    } else {
      DivideRoundRobin(plan);
    }
  }
  plan.interleaved = CountInterleaved(plan, source);
  if (has_inputs) {
    // Splits that merge inputs are all alike, so it is the inputs that are read in a random order.
    const bool shuffles_inputs = std::exchange(plan.shuffle_splits, false);
    // Such a split may never end, so round-robin must not give a lane two of them.
    if (plan.has_shard_point || !plan.on_demand)
      plan.length = plan.has_shard_point ? 1 : plan.lanes;
    HR_ASSIGN_OR_RETURN(plan.inputs, PlanInputs(source, plan_input, shuffles_inputs,
                                                DivisionOfInputs(division, plan.length)));
    if (!plan.is_v1) {
      HR_RETURN_IF_ERROR(CheckRepeatedInputs(source.mix(), plan.inputs));
      plan.mix = RulesOfMix(plan, source.mix(), division);
    }
  }

  plan.splits = plan.length;
  if (!sequential_source) CutIntoRanges(plan);
  plan.on_demand_splits = plan.has_shard_point || plan.length == kEndless ? kEndless : plan.splits;
  for (const PlannedStage& repeat : repeats) {
    HR_ASSIGN_OR_RETURN(plan.on_demand_splits, LengthAfter(repeat, plan.on_demand_splits));
  }
  return {};
}

}  // namespace headrace
