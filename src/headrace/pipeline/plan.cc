#include "headrace/pipeline/plan.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "headrace/pipeline/course.h"
#include "headrace/pipeline/lane_count.h"
#include "headrace/pipeline/mix_order.h"
#include "headrace/pipeline/mix_plan.h"
#include "headrace/pipeline/mix_shuffle.h"
#include "headrace/pipeline/output_count.h"
#include "headrace/pipeline/window_budget.h"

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
constexpr int kIndexedDepthMax = 4;

constexpr char kOneLaneWarning[] =
    "this pipeline runs as one lane, on one worker, because take(), skip() or shard(count, index) "
    "counts samples whose number is not known in advance; move it next to the source, or pass "
    "lanes=1. In an ordered job, take() and skip() may also come last, after batch()";

// Whether a pipeline is the job's own or the input of a source, and what that source asks of it.
struct Role {
  int depth = 0;  // Among sources that merge lanes.
  bool shuffled = false;
  bool allows_gaps = false;  // See effect::Filter.
  int indexed_depth = 0;     // Among sources whose inputs are indexed.
  int mix_depth = 0;         // Among the mixes of either kind above the nearest indexed one.
};

StatusOr<Plan> PlanAs(const Role& role, const v1::Pipeline& pipeline, const Division& division);

bool IsShardPoint(const PlannedStage& planned) { return planned.Is<effect::ShardPoint>(); }

// Whether it picks samples by their number in the whole dataset.
bool CountsSamples(const PlannedStage& planned) {
  return planned.Is<effect::Slice, effect::Stride>();
}

StatusOr<uint64_t> LengthAfter(const PlannedStage& planned, uint64_t length) {
  return planned.kind->random_access.get()->length(planned.stage, length);
}

// The first of the stages that see only a lane's share of the data.
PlannedStages::iterator FirstDivided(PlannedStages& stages) {
  const auto point = std::ranges::find_if(stages, IsShardPoint);
  return point == stages.end() ? stages.begin() : point + 1;
}

bool CountsDividedData(PlannedStages& stages) {
  return std::ranges::any_of(FirstDivided(stages), stages.end(), CountsSamples);
}

Status CheckSharding(const v1::Source& source, const SourceKind& kind, const PlannedStages& stages,
                     const Division& division) {
  if (AnyInputStage(source, IsShardPoint)) {
    return InvalidArgument("shard() without arguments belongs after ", kind.name.get(),
                           "(), not in its inputs");
  }
  const auto points = std::ranges::count_if(stages, IsShardPoint);
  const bool hinted = division.sharding() == Division::HINT;
  if (hinted && points != 1) {
    return InvalidArgument(
        "sharding=\"hint\" needs exactly one shard() without arguments in the "
        "pipeline, to mark the place; it has ",
        points);
  }
  if (!hinted && points > 0) {
    return InvalidArgument(
        "shard() without arguments marks the place for sharding=\"hint\"; pass "
        "that to the loader, or give shard() a count and an index");
  }
  if (division.sharding() != Division::FILE) return {};
  if (!kind.has_files) {
    return InvalidArgument(
        "sharding=\"file\" needs a source with files or splits; this one has "
        "none, so use \"data\" or \"file_or_data\"");
  }
  if (kind.access != Access::kSplits || division.lanes() <= source.length()) return {};
  return InvalidArgument("sharding=\"file\" cannot fill ", division.lanes(), " lanes from ",
                         source.length(), " splits; use fewer lanes, or \"file_or_data\"");
}

bool DividesByData(const Plan& plan, const Division& division) {
  if (plan.is_input && !plan.is_v1) return false;
  return division.sharding() == Division::DATA ||
         (division.sharding() == Division::FILE_OR_DATA && division.lanes() > plan.length);
}

// A permutation of a mix's output would undo its schedule.
bool HasIndexedSchedule(const Plan& plan) {
  return plan.mix_order && plan.mix_order->has_schedule();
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

StatusOr<std::vector<Plan>> PlanInputs(const v1::Source& source, const Role& role,
                                       Division division) {
  std::vector<Plan> plans;
  for (const auto& input : InputsOf(source)) {
    if (division.has_plan_v1()) {
      const bool even = DividesEvenly(input.pipeline().source(), division.lanes());
      division.set_sharding(even ? Division::FILE_OR_DATA : Division::DATA);
    }
    HR_ASSIGN_OR_RETURN(plans.emplace_back(), PlanAs(role, input.pipeline(), division));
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

Status PlanLanes(Plan& plan, const v1::Source& source, const Role& role, const Division& division) {
  const bool sequential_source = IsSequential(source) && !plan.mix_order;
  const bool has_inputs = HasAccess(source, Access::kInputs) && !plan.mix_order;
  plan.has_shard_point = std::ranges::any_of(plan.lane_stages, IsShardPoint);
  plan.on_demand = division.on_demand();
  ShuffleAtTheSource(plan, sequential_source);
  Role of_inputs{.depth = role.depth + 1,
                 .shuffled = plan.shuffle_splits,
                 .indexed_depth = role.indexed_depth,
                 .mix_depth = role.mix_depth};
  uint32_t asked = division.lanes();
  if (has_inputs && !plan.is_v1 && !plan.has_shard_point) {
    HR_ASSIGN_OR_RETURN(const std::vector<Plan> inputs,
                        PlanInputs(source, of_inputs, DivisionOfInputs(division, asked)));
    plan.length = asked = CountMixLanes(plan, source.mix(), inputs, division);
  }
  PlannedStages repeats;
  if (plan.is_input) {
    DivideAsInput(plan, sequential_source, role.shuffled, asked);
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
    of_inputs.shuffled = std::exchange(plan.shuffle_splits, false);
    // Such a split may never end, so round-robin must not give a lane two of them.
    if (plan.has_shard_point || !plan.on_demand)
      plan.length = plan.has_shard_point ? 1 : plan.lanes;
    HR_ASSIGN_OR_RETURN(plan.inputs,
                        PlanInputs(source, of_inputs, DivisionOfInputs(division, plan.length)));
    if (!plan.is_v1) plan.mix = RulesOfMix(plan, source.mix(), division);
  }

  plan.splits = plan.length;
  if (!sequential_source) CutIntoRanges(plan);
  plan.on_demand_splits = plan.has_shard_point || plan.length == kEndless ? kEndless : plan.splits;
  for (const PlannedStage& repeat : repeats) {
    HR_ASSIGN_OR_RETURN(plan.on_demand_splits, LengthAfter(repeat, plan.on_demand_splits));
  }
  return {};
}

// A job can resume with another batch size only if the number of batches taken tells which samples
// were taken. So no stage after the batch stage may count or reorder batches.
void FindResizable(Plan& plan) {
  if (plan.skip > 0 || plan.take != kEndless) return;
  const PlannedStages& stages = plan.indexed() ? plan.indexed_stages : plan.lane_stages;
  int repeats = 0;
  for (auto planned = stages.rbegin(); planned != stages.rend(); ++planned) {
    if (const auto* batch = planned->As<effect::Batch>(); batch && !batch->has_buckets()) {
      plan.resizable = {planned->id, planned->input_length, *batch};
    }
    if (!planned->Is<effect::OneToOne>() && !(planned->Is<effect::Repeat>() && ++repeats == 1))
      return;
  }
}

void FindSkipRules(Plan& plan) {
  bool sees_all = plan.has_shard_point;
  for (const Plan& input : plan.inputs) {
    for (const SkipRule& rule : input.skip_rules) {
      plan.skip_rules.push_back({rule.fraction_max, rule.sees_all || sees_all});
    }
  }
  for (const PlannedStage& planned : plan.indexed() ? plan.indexed_stages : plan.lane_stages) {
    sees_all &= !IsShardPoint(planned);
    if (const std::optional<double> share = SkippedShareMax(planned.effect)) {
      plan.skip_rules.push_back({*share, sees_all});
    }
  }
}

// Whether an index means another sample in each epoch or pass.
bool MovesSamples(const Plan& plan) {
  return std::ranges::any_of(plan.inputs, MovesSamples) ||
         std::ranges::any_of(plan.indexed_stages,
                             &PlannedStage::Is<effect::Shuffle, effect::Repeat>);
}

// Whether `next` can join the plan's indexed stages.
bool KeepsRandomAccess(const Plan& plan, const Role& role, const PlannedStage& next) {
  if (!next.kind->random_access.get()) return false;
  if (const auto* filter = next.As<effect::Filter>())
    return filter->leaves_gaps && role.allows_gaps;
  if (next.Is<effect::Shuffle, effect::Partition>() && plan.length == kEndless) return false;
  return !next.Is<effect::Partition>() || !(MovesSamples(plan) || HasIndexedSchedule(plan));
}

StatusOr<uint64_t> SourceLength(const v1::Source& source, const SourceKind& kind, const Role& role,
                                const Division& division) {
  if (kind.check) HR_RETURN_IF_ERROR(kind.check(source));
  if (kind.access == Access::kSupplied) return kEndless;
  if (kind.access == Access::kInputs) return CountMergedSplits(source, role.depth, division);
  if (source.length() <= kLengthMax) return source.length();
  return InvalidArgument("a source may have at most 2**62 samples");
}

// Why a pipeline whose plan has lanes is not indexed.
std::string WhyNotIndexed(const v1::Source& source, const Plan& plan) {
  if (HasAccess(source, Access::kInputs) && !plan.mix_order)
    return "it is a mix with by=, or of a dataset that has none";
  if ((IsSequential(source) && !plan.mix_order) || plan.lane_stages.empty())
    return "its source is read in order (for files of records, pass index=True)";
  return absl::StrCat("it has ", plan.lane_stages[0].kind->name.get(),
                      "(), which may follow instead");
}

// Plans the inputs of a source with Access::kIndexedInputs, and adds up their lengths.
Status PlanIndexedInputs(Plan& plan, const v1::Source& source, const char* name, const Role& role) {
  const int depth = role.indexed_depth;
  if (depth == kIndexedDepthMax) {
    return InvalidArgument(name, " may be nested at most ", kIndexedDepthMax, " deep");
  }
  plan.length = 0;
  for (const auto& input : InputsOf(source)) {
    HR_ASSIGN_OR_RETURN(
        Plan inner,
        PlanAs({.indexed_depth = depth + 1, .mix_depth = role.mix_depth}, input.pipeline(), {}));
    if (!inner.indexed()) {
      return InvalidArgument(name, ": dataset ", plan.inputs.size(), " has no random access, as ",
                             WhyNotIndexed(input.pipeline().source(), inner),
                             "; mix(datasets, stop=\"all\") takes any datasets");
    }
    if (inner.length > kLengthMax - plan.length) {
      return InvalidArgument(name, ": dataset ", plan.inputs.size(),
                             inner.length == kEndless ? " never ends; put repeat() afterwards"
                                                      : " makes more than 2**62 samples in all");
    }
    plan.length += inner.length;
    inner.resizable = {};
    plan.inputs.push_back(std::move(inner));
  }
  return {};
}

// Gives a mix random access if all of its inputs have it, and it counts samples.
Status PlanIndexedMix(Plan& plan, const v1::Source& source, const Role& role) {
  if (plan.is_v1 || source.mix().has_by()) return {};
  const Role inner{.indexed_depth = role.indexed_depth,
                   .mix_depth = role.mix_depth + role.depth + 1};
  if (inner.mix_depth > kIndexedDepthMax) {
    return InvalidArgument("mix may be nested at most ", kIndexedDepthMax, " deep");
  }
  std::vector<Plan> inputs;
  std::vector<uint64_t> lengths;
  for (const auto& input : InputsOf(source)) {
    HR_ASSIGN_OR_RETURN(inputs.emplace_back(), PlanAs(inner, input.pipeline(), {}));
    if (!inputs.back().indexed()) return {};
    inputs.back().resizable = {};
    lengths.push_back(inputs.back().length);
  }
  HR_ASSIGN_OR_RETURN(MixOrder order, MixOrder::Make(source.mix(), lengths));
  plan.inputs = std::move(inputs);
  plan.length = order.length();
  plan.mix_order = std::make_shared<MixOrder>(std::move(order));
  return {};
}

StatusOr<Plan> PlanAs(const Role& role, const v1::Pipeline& pipeline, const Division& division) {
  if (pipeline.stages_size() > kStagesMax) {
    return InvalidArgument("a pipeline may have at most ", kStagesMax, " stages");
  }
  const v1::Source& source = pipeline.source();
  HR_ASSIGN_OR_RETURN(const SourceKind* kind, KindOf(source));
  Plan plan{.is_input = role.depth > 0,
            .round_size = division.round_size(),
            .is_v1 = division.has_plan_v1()};
  HR_ASSIGN_OR_RETURN(plan.length, SourceLength(source, *kind, role, division));
  HR_ASSIGN_OR_RETURN(PlannedStages stages, OrderStages(pipeline, plan.round_size > 0));
  HR_RETURN_IF_ERROR(CheckSharding(source, *kind, stages, division));
  if (kind->access == Access::kIndexedInputs) {
    HR_RETURN_IF_ERROR(PlanIndexedInputs(plan, source, kind->name, role));
    if (kind->stands_in && !plan.inputs.empty()) plan.length = plan.inputs[0].length;
  }
  if (kind->access == Access::kInputs) HR_RETURN_IF_ERROR(PlanIndexedMix(plan, source, role));

  // A source with random access needs no shard point: ranges of indices divide its data.
  const bool sequential_source = IsSequential(source) && !plan.mix_order;
  if (sequential_source && DividesByData(plan, division)) {
    plan.lane_stages.push_back({.effect = effect::ShardPoint{}});
  }
  for (PlannedStage& planned : stages) {
    const bool shuffles_indices = plan.lane_stages.empty() && planned.Is<effect::Shuffle>();
    if (shuffles_indices && ShuffleMixInputs(plan, planned.id)) continue;
    if (sequential_source || !plan.lane_stages.empty() || !KeepsRandomAccess(plan, role, planned)) {
      plan.lane_stages.push_back(std::move(planned));
    } else if (!IsShardPoint(planned)) {
      planned.input_length = plan.length;
      HR_ASSIGN_OR_RETURN(plan.length, LengthAfter(planned, plan.length));
      plan.indexed_stages.push_back(std::move(planned));
    }
  }
  if (sequential_source || !plan.lane_stages.empty() || division.on_demand() || role.depth > 0) {
    HR_RETURN_IF_ERROR(PlanLanes(plan, source, role, division));
  }
  HR_RETURN_IF_ERROR(CheckScheduleIsKept(plan));
  FindSkipRules(plan);
  FindResizable(plan);
  if (plan.indexed() && plan.length != kEndless) plan.outputs = plan.length;
  if (kind->access == Access::kSplits && role.depth == 0) {
    plan.outputs = CountLaneOutputs(plan, SplitLengthsOf(source));
  }
  return plan;
}

}  // namespace

StatusOr<Plan> PlanPipeline(const v1::Pipeline& pipeline, const Division& division) {
  if (division.lanes() > kLanesMax) return InvalidArgument("lanes must be at most ", kLanesMax);
  if (division.round_size() > kWorldSizeMax) return InvalidArgument("a round has too many ranks");
  HR_ASSIGN_OR_RETURN(Plan plan,
                      PlanAs({.allows_gaps = !division.without_stand_ins()}, pipeline, division));
  const bool has_gaps = std::ranges::any_of(plan.indexed_stages, &PlannedStage::Is<effect::Filter>);
  // Lanes have no length to keep, and fill their batches.
  if (has_gaps && !plan.indexed()) {
    HR_ASSIGN_OR_RETURN(plan, PlanAs({}, pipeline, division));
  }
  if (!division.course().empty()) {
    HR_RETURN_IF_ERROR(FollowCourse(plan, pipeline.source(), division.course()));
  }
  DivideWindowBudget(plan);
  return plan;
}

BatchPart RowsOfBatch(const PlannedStage& planned, const Place& place, const Shift& shift) {
  const uint64_t size = planned.As<effect::Batch>()->size;
  const uint64_t first = place.index * size + (place.pass == shift.pass ? shift.samples : 0);
  return {first, std::min(size, planned.input_length - std::min(first, planned.input_length))};
}

Place FindShuffled(const PlannedStage& planned, Place place, uint64_t seed, uint64_t epoch) {
  const uint64_t key = MixKey(seed, epoch, place.pass, planned.id);
  return {Permute(place.index, planned.input_length, key), place.pass};
}

}  // namespace headrace
