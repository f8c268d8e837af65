#include "headrace/pipeline/plan.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "headrace/pipeline/image_stage.h"

namespace headrace {
namespace {

using v1::Stage;

constexpr uint64_t kLengthMax = uint64_t{1} << 62;
constexpr uint64_t kDefaultLanesMax = 16;
// Each lane may end on a short batch, so small datasets get few lanes.
constexpr uint64_t kSamplesPerLaneMin = 256;
constexpr uint64_t kBatchesPerLaneMin = 16;
// Taking this few samples is a look at the data, for which one lane is no loss.
constexpr uint64_t kPeekMax = 1024;
constexpr uint64_t kSplitLengthMax = 64;

bool IsOneToOne(const Stage& stage) { return stage.has_map() || stage.has_image(); }
bool IsBatch(const Stage& stage) { return stage.has_batch(); }
bool IsSlice(const Stage& stage) { return stage.has_take() || stage.has_skip(); }

Status Validate(const Stage& stage) {
  if (stage.kind_case() == Stage::KIND_NOT_SET) return InvalidArgument("a stage is unknown");
  if (stage.has_batch() && (stage.batch().size() == 0 || stage.batch().size() > kBatchSizeMax)) {
    return InvalidArgument("batch: the size must be from 1 to ", kBatchSizeMax, ", not ",
                           stage.batch().size());
  }
  if (stage.has_shuffle() &&
      (stage.shuffle().window_samples() == 0 || stage.shuffle().window_bytes() == 0)) {
    return InvalidArgument("shuffle: the window is empty");
  }
  return stage.has_image() ? ValidateImageStage(stage.image()) : Status();
}

bool KeepsRandomAccess(const Stage& stage, uint64_t length) {
  if (stage.has_shuffle()) return length != kEndless;
  return !stage.has_filter() && !stage.has_flat_map();
}

StatusOr<uint64_t> LengthAfter(const Stage& stage, uint64_t length) {
  if (stage.has_take()) return std::min(length, stage.take());
  if (stage.has_repeat()) {
    if (length == 0) return 0;
    if (!stage.repeat().has_count()) return kEndless;
    const uint64_t count = stage.repeat().count();
    if (length == kEndless) return count == 0 ? 0 : kEndless;
    if (count > kLengthMax / length) return InvalidArgument("repeat: more than 2**62 samples");
    return length * count;
  }
  if (length == kEndless) return length;
  if (stage.has_skip()) return length - std::min(length, stage.skip());
  if (!stage.has_batch()) return length;
  const uint64_t size = stage.batch().size();
  return stage.batch().remainder() == Stage::Batch::DROP ? length / size : DivideUp(length, size);
}

// A window alone mixes sorted data badly, so the first shuffle of the lanes also reorders their
// input, provided that no stage before it depends on the order.
void ShuffleAtTheSource(Plan& plan, bool sequential_source) {
  bool window_needed = false;
  for (auto stage = plan.lane_stages.begin(); stage != plan.lane_stages.end(); ++stage) {
    if (IsSlice(stage->stage) || stage->stage.has_batch()) return;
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
  std::vector<PlannedStage>& stages = plan.lane_stages;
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

uint64_t DefaultLanes(const Plan& plan, bool sequential_source) {
  if (!sequential_source) {
    const auto batch = std::ranges::find_if(plan.lane_stages, IsBatch, &PlannedStage::stage);
    const uint64_t size = batch == plan.lane_stages.end() ? 0 : batch->stage.batch().size();
    return plan.length / std::max(kSamplesPerLaneMin, kBatchesPerLaneMin * size);
  }
  // A lane mixes only its own splits, so shuffling shares them between mixing and parallelism.
  if (plan.shuffle_splits) return std::ceil(std::sqrt(static_cast<double>(plan.length)));
  return plan.length;
}

// Samples are always sliced in the source's order, wherever the slice stands. Otherwise take(n) and
// skip(n).batch(), the usual way to hold out a validation set, would overlap.
bool SlicesSamples(const Plan& plan) {
  const auto first = std::ranges::find_if(
      plan.lane_stages, [](const Stage& stage) { return IsBatch(stage) || IsSlice(stage); },
      &PlannedStage::stage);
  return first != plan.lane_stages.end() && IsSlice(first->stage);
}

void DealSplits(Plan& plan, bool sequential_source, uint32_t lanes_asked) {
  uint64_t lanes = lanes_asked;
  if (lanes == 0) lanes = std::min(kDefaultLanesMax, DefaultLanes(plan, sequential_source));
  lanes = std::max<uint64_t>(1, std::min(lanes, plan.length));
  const bool slices_samples = SlicesSamples(plan);
  SliceAtTheReader(plan);
  if (lanes > 1 &&
      (slices_samples || std::ranges::any_of(plan.lane_stages, IsSlice, &PlannedStage::stage))) {
    lanes = 1;
    if (plan.take > kPeekMax)
      plan.warning =
          "this pipeline runs as one lane, on one worker, because take() or skip() counts samples "
          "whose number is not known in advance; move it next to the source, or to the end after "
          "batch(), or pass lanes=1";
  }
  plan.lanes = lanes;
  plan.splits = plan.length;
  if (sequential_source) return;
  plan.split_length = std::clamp<uint64_t>(plan.length / lanes, 1, kSplitLengthMax);
  plan.splits = DivideUp(plan.length, plan.split_length);
}

}  // namespace

StatusOr<Plan> PlanPipeline(const v1::Pipeline& pipeline, uint32_t lanes) {
  if (lanes > kLanesMax) return InvalidArgument("lanes must be at most ", kLanesMax);
  if (pipeline.stages_size() > kStagesMax) {
    return InvalidArgument("a pipeline may have at most ", kStagesMax, " stages");
  }
  Plan plan{.length = pipeline.source().length()};
  if (plan.length > kLengthMax) return InvalidArgument("a source may have at most 2**62 samples");

  const bool sequential_source = pipeline.source().has_splits();
  uint64_t id = 0;  // Zero is the source's.
  for (const Stage& stage : pipeline.stages()) {
    HR_RETURN_IF_ERROR(Validate(stage));
    if (sequential_source || !plan.lane_stages.empty() || !KeepsRandomAccess(stage, plan.length)) {
      plan.lane_stages.push_back({stage, ++id});
    } else {
      plan.indexed_stages.push_back({stage, ++id, plan.length});
      HR_ASSIGN_OR_RETURN(plan.length, LengthAfter(stage, plan.length));
    }
  }
  if (!sequential_source && plan.lane_stages.empty()) return plan;

  ShuffleAtTheSource(plan, sequential_source);
  DealSplits(plan, sequential_source, lanes);
  return plan;
}

}  // namespace headrace
