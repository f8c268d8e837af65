#include "headrace/pipeline/plan.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace headrace {
namespace {

using v1::Division;
using v1::Stage;
using Stages = std::vector<PlannedStage>;

constexpr uint64_t kDefaultLanesMax = 16;
constexpr uint64_t kDefaultLanesOnDemandMax = 256;
// Each lane repeats the work before a mark.
constexpr uint64_t kDefaultLanesAtMark = 4;
// Each lane may end on a short batch, so small datasets get few lanes.
constexpr uint64_t kSamplesPerLaneMin = 256;
constexpr uint64_t kBatchesPerLaneMin = 16;
// Taking this few samples is a look at the data, for which one lane is no loss.
constexpr uint64_t kPeekMax = 1024;
constexpr uint64_t kSplitLengthMax = 64;

constexpr char kOneLaneWarning[] =
    "this pipeline runs as one lane, on one worker, because take(), skip() or shard(count, index) "
    "counts samples whose number is not known in advance; move it next to the source, or pass "
    "lanes=1. In an ordered job, take() and skip() may also come last, after batch()";

PlannedStage Mark() {
  PlannedStage mark;
  mark.stage.mutable_shard();
  return mark;
}

// The first of the stages that see only a lane's share of the data.
Stages::iterator Divided(Stages& stages) {
  const auto mark = std::ranges::find_if(stages, IsMark, &PlannedStage::stage);
  return mark == stages.end() ? stages.begin() : mark + 1;
}

bool CountsDividedData(Stages& stages) {
  return std::ranges::any_of(Divided(stages), stages.end(), Counts, &PlannedStage::stage);
}

Status CheckSharding(const v1::Pipeline& pipeline, const Division& division) {
  const auto marks = std::ranges::count_if(pipeline.stages(), IsMark);
  const bool hinted = division.sharding() == Division::HINT;
  if (hinted && marks != 1) {
    return InvalidArgument(
        "sharding=\"hint\" needs exactly one shard() without arguments in the "
        "pipeline, to mark the place; it has ",
        marks);
  }
  if (!hinted && marks > 0) {
    return InvalidArgument(
        "shard() without arguments marks the place for sharding=\"hint\"; pass "
        "that to the loader, or give shard() a count and an index");
  }
  const v1::Source& source = pipeline.source();
  if (division.sharding() != Division::FILE || source.has_image_files()) return {};
  if (!source.has_splits()) {
    return InvalidArgument(
        "sharding=\"file\" needs a source with files or splits; this one has "
        "none, so use \"data\" or \"file_or_data\"");
  }
  if (division.lanes() <= source.length()) return {};
  return InvalidArgument("sharding=\"file\" cannot fill ", division.lanes(), " lanes from ",
                         source.length(), " splits; use fewer lanes, or \"file_or_data\"");
}

bool DividesByData(const v1::Source& source, const Division& division) {
  if (!source.has_splits()) return false;  // Ranges of indices divide it already.
  return division.sharding() == Division::DATA ||
         (division.sharding() == Division::FILE_OR_DATA && division.lanes() > source.length());
}

// A window alone mixes sorted data badly, so the first shuffle of the lanes also reorders their
// input, provided that no stage before it depends on the order.
void ShuffleAtTheSource(Plan& plan, bool sequential_source) {
  bool window_needed = false;
  for (auto stage = plan.lane_stages.begin(); stage != plan.lane_stages.end(); ++stage) {
    if (Counts(stage->stage) || IsBatch(stage->stage)) return;
    window_needed |= stage->stage.has_flat_map() || stage->stage.has_repeat();
    if (!stage->stage.has_shuffle()) continue;
    if (sequential_source) {
      plan.shuffle_splits = true;
    } else if (plan.length != kEndless) {
      plan.indexed_stages.push_back({stage->stage, stage->id, plan.length});
      if (!window_needed) plan.lane_stages.erase(stage);
    }
    return;
  }
}

// Moves the take and skip stages that only one-to-one stages follow to the reader.
void SliceAtTheReader(Plan& plan) {
  Stages& stages = plan.lane_stages;
  auto stage = stages.end();
  while (stage != stages.begin() && (IsSlice(stage[-1].stage) || IsOneToOne(stage[-1].stage))) {
    --stage;
  }
  while (stage != stages.end()) {
    if (!IsSlice(stage->stage)) {
      ++stage;
      continue;
    }
    plan.skip = std::min(kLengthMax, plan.skip + std::min(kLengthMax, stage->stage.skip()));
    plan.take = *LengthAfter(stage->stage, plan.take);
    stage = stages.erase(stage);
  }
}

uint64_t UsefulLanes(const Plan& plan, bool sequential_source) {
  if (plan.lane_stages.empty() && !sequential_source) return plan.length;
  if (!sequential_source) {
    const auto batch = std::ranges::find_if(plan.lane_stages, IsBatch, &PlannedStage::stage);
    uint64_t size = batch == plan.lane_stages.end() ? 0 : batch->stage.batch().size();
    if (batch != plan.lane_stages.end() && batch->stage.has_bucket()) {
      for (uint64_t each : batch->stage.bucket().sizes()) size += each;
      size *= std::max(1U, plan.round_size);
    }
    return plan.length / std::max(kSamplesPerLaneMin, kBatchesPerLaneMin * size);
  }
  if (plan.has_mark) return kDefaultLanesAtMark;
  // A lane mixes only its own splits, so shuffling shares them between mixing and parallelism.
  if (plan.shuffle_splits) return std::ceil(std::sqrt(static_cast<double>(plan.length)));
  return plan.length;
}

uint32_t CountLanes(const Plan& plan, bool sequential_source, uint32_t asked) {
  uint64_t most = plan.on_demand ? kDefaultLanesOnDemandMax : kDefaultLanesMax;
  if (plan.has_mark) most = kDefaultLanesAtMark;
  const uint64_t lanes = asked > 0 ? asked : std::min(most, UsefulLanes(plan, sequential_source));
  return std::max<uint64_t>(1, plan.has_mark ? lanes : std::min(lanes, plan.length));
}

// Samples are always sliced in the source's order, wherever the slice stands. Otherwise take(n) and
// skip(n).batch(), the usual way to hold out a validation set, would overlap.
bool SlicesSamples(Stages& stages) {
  const auto batch = std::ranges::find_if(stages, IsBatch, &PlannedStage::stage);
  const auto first = std::min(Divided(stages), batch);
  return std::ranges::any_of(first, batch, IsSlice, &PlannedStage::stage);
}

void DealByRule(Plan& plan) {
  const bool slices_samples = SlicesSamples(plan.lane_stages);
  SliceAtTheReader(plan);
  if (plan.lanes > 1 && (slices_samples || CountsDividedData(plan.lane_stages))) {
    plan.lanes = 1;
    if (plan.take > kPeekMax) plan.warning = kOneLaneWarning;
  }
}

// A lane never sees a pass end, so repeats move to before the place where the data is divided.
// Returns those that thereby repeat the list of splits.
Stages DealOnDemand(Plan& plan, const Division& division) {
  Stages& stages = plan.lane_stages;
  if (CountsDividedData(stages)) {
    const auto is_peek = [](const Stage& stage) {
      return stage.has_take() && stage.take() <= kPeekMax;
    };
    if (plan.lanes > 1 && division.sharding() != Division::OFF &&
        std::ranges::none_of(stages, is_peek, &PlannedStage::stage)) {
      plan.warning = kOneLaneWarning;
    }
    std::erase_if(stages, [](const PlannedStage& planned) { return IsMark(planned.stage); });
    stages.push_back(Mark());
    plan.has_mark = true;
    plan.lanes = 1;
  }
  const auto first = Divided(stages) - (plan.has_mark ? 1 : 0);
  const auto others = std::stable_partition(
      first, stages.end(), [](const PlannedStage& planned) { return planned.stage.has_repeat(); });
  if (plan.has_mark) return {};
  Stages repeats(first, others);
  stages.erase(first, others);
  return repeats;
}

Status PlanLanes(Plan& plan, bool sequential_source, const Division& division) {
  plan.has_mark = std::ranges::any_of(plan.lane_stages, IsMark, &PlannedStage::stage);
  plan.on_demand = division.on_demand();
  ShuffleAtTheSource(plan, sequential_source);
  plan.lanes = CountLanes(plan, sequential_source, division.lanes());
  Stages repeats;
  if (plan.on_demand) {
    repeats = DealOnDemand(plan, division);
  } else {
    DealByRule(plan);
  }

  plan.splits = plan.length;
  if (!sequential_source) {
    const uint64_t parts = plan.on_demand ? kDefaultLanesOnDemandMax : plan.lanes;
    const uint64_t most = plan.on_demand && plan.lane_stages.empty() ? 1 : kSplitLengthMax;
    plan.split_length = std::clamp<uint64_t>(plan.length / parts, 1, most);
    plan.splits = DivideUp(plan.length, plan.split_length);
  }
  plan.pieces = plan.has_mark || plan.length == kEndless ? kEndless : plan.splits;
  for (const PlannedStage& repeat : repeats) {
    HR_ASSIGN_OR_RETURN(plan.pieces, LengthAfter(repeat.stage, plan.pieces));
  }
  return {};
}

Status CheckRounds(const v1::Pipeline& pipeline) {
  bool bucketed = false;
  for (const Stage& stage : pipeline.stages()) {
    if (bucketed && !IsOneToOne(stage) && !stage.has_repeat()) {
      return InvalidArgument(
          "with coordinated=True, only map() and repeat() may follow bucket_by_length(); any other "
          "stage would break up its rounds");
    }
    bucketed |= stage.has_bucket();
  }
  return {};
}

// A place in the output is a place among the samples only if no later stage counts or mixes
// batches.
void FindResizable(Plan& plan) {
  if (plan.skip > 0 || plan.take != kEndless) return;
  const Stages& stages = plan.indexed() ? plan.indexed_stages : plan.lane_stages;
  int repeats = 0;
  for (auto planned = stages.rbegin(); planned != stages.rend(); ++planned) {
    if (planned->stage.has_batch()) plan.resizable = *planned;
    if (!IsOneToOne(planned->stage) && !(planned->stage.has_repeat() && ++repeats == 1)) return;
  }
}

}  // namespace

StatusOr<Plan> PlanPipeline(const v1::Pipeline& pipeline, const Division& division) {
  if (division.lanes() > kLanesMax) return InvalidArgument("lanes must be at most ", kLanesMax);
  if (pipeline.stages_size() > kStagesMax) {
    return InvalidArgument("a pipeline may have at most ", kStagesMax, " stages");
  }
  Plan plan{.length = pipeline.source().length(), .round_size = division.round_size()};
  if (plan.length > kLengthMax) return InvalidArgument("a source may have at most 2**62 samples");
  if (plan.round_size > kWorldSizeMax) return InvalidArgument("a round has too many ranks");
  HR_RETURN_IF_ERROR(CheckSharding(pipeline, division));
  if (plan.round_size > 0) HR_RETURN_IF_ERROR(CheckRounds(pipeline));

  const bool sequential_source = pipeline.source().has_splits();
  if (DividesByData(pipeline.source(), division)) plan.lane_stages.push_back(Mark());
  uint64_t id = 0;  // Zero is the source's.
  for (const Stage& stage : pipeline.stages()) {
    HR_RETURN_IF_ERROR(ValidateStage(stage));
    if (sequential_source || !plan.lane_stages.empty() || !KeepsRandomAccess(stage, plan.length)) {
      plan.lane_stages.push_back({stage, IsMark(stage) ? 0 : ++id});
    } else if (!IsMark(stage)) {
      plan.indexed_stages.push_back({stage, ++id, plan.length});
      HR_ASSIGN_OR_RETURN(plan.length, LengthAfter(stage, plan.length));
    }
  }
  if (sequential_source || !plan.lane_stages.empty() || division.on_demand()) {
    HR_RETURN_IF_ERROR(PlanLanes(plan, sequential_source, division));
  }
  FindResizable(plan);
  return plan;
}

}  // namespace headrace
