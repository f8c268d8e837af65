#include "headrace/pipeline/plan.h"

#include <algorithm>
#include <utility>

#include "headrace/pipeline/course.h"
#include "headrace/pipeline/lane_count.h"
#include "headrace/pipeline/lane_plan.h"
#include "headrace/pipeline/mix_order.h"
#include "headrace/pipeline/mix_plan.h"
#include "headrace/pipeline/mix_shuffle.h"
#include "headrace/pipeline/output_count.h"
#include "headrace/pipeline/repeated_inputs.h"
#include "headrace/pipeline/window_budget.h"

namespace headrace {
namespace {

using v1::Division;

constexpr int kIndexedDepthMax = 4;

// Whether a pipeline is the job's own or the input of a source, and what that source asks of it.
struct Role {
  int depth = 0;  // Among sources that merge lanes.
  bool shuffled = false;
  bool allows_gaps = false;  // See effect::Filter.
  int indexed_depth = 0;     // Among sources whose inputs are indexed.
  int mix_depth = 0;         // Among the mixes of either kind above the nearest indexed one.
};

StatusOr<Plan> PlanAs(const Role& role, const v1::Pipeline& pipeline, const Division& division);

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

// Plans the inputs of a source that needs them indexed, and adds up their lengths.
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
  HR_RETURN_IF_ERROR(CheckRepeatedInputs(source.mix(), inputs));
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
  if (kind->access == Access::kSupplied) {
    HR_RETURN_IF_ERROR(PlanIndexedInputs(plan, source, kind->name, role));
    plan.length = kEndless;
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
    const auto plan_input = [&](const v1::Pipeline& input, const Division& inner, bool shuffled) {
      return PlanAs({.depth = role.depth + 1,
                     .shuffled = shuffled,
                     .indexed_depth = role.indexed_depth,
                     .mix_depth = role.mix_depth},
                    input, inner);
    };
    HR_RETURN_IF_ERROR(PlanLanes(plan, source, division, role.shuffled, plan_input));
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
  } else if (!plan.is_v1 && RunsInLanes(plan, pipeline.source())) {
    NarrowRepeatedInputs(plan, pipeline.source().mix(), division);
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
