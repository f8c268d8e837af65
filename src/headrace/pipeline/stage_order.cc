#include "headrace/pipeline/stage_order.h"

#include <algorithm>

namespace headrace {
namespace {

// The pipeline's stages as written, without those that are invalid, which planning it will report.
PlannedStages ValidStages(const v1::Pipeline& pipeline) {
  PlannedStages stages;
  for (const v1::Stage& stage : pipeline.stages()) {
    if (auto planned = PlanStage(stage); planned.ok()) stages.push_back(*std::move(planned));
  }
  return stages;
}

bool MakesGroups(const PlannedStage& planned) { return planned.Is<effect::Batch, effect::Join>(); }

bool HasBuckets(const PlannedStage& planned) {
  return planned.Is<effect::Batch>() && planned.As<effect::Batch>()->has_buckets();
}

Status CheckRounds(const v1::Source& source, const PlannedStages& stages) {
  if (AnyInputStage(source, HasBuckets)) {
    return InvalidArgument(
        "with coordinated=True, batch_by_size() or bucket_by_length() belongs after mix(), which "
        "would break up its rounds");
  }
  bool bucketed = false;
  for (const PlannedStage& planned : stages) {
    if (bucketed && !planned.Is<effect::OneToOne, effect::Repeat>()) {
      return InvalidArgument(
          "with coordinated=True, only map() and repeat() may follow bucket_by_length() or "
          "batch_by_size(); any other stage would break up its rounds");
    }
    bucketed |= HasBuckets(planned);
  }
  return {};
}

Status CheckSingleSamples(const v1::Source& source, const PlannedStages& stages) {
  bool grouped = AnyInputStage(source, MakesGroups);
  for (const PlannedStage& planned : stages) {
    if (const auto* filter = planned.As<effect::Filter>();
        grouped && filter && filter->faults_max) {
      return InvalidArgument(
          planned.kind->name.get(),
          "() drops single samples, so put it before batch() or pack(), and after the "
          "stages that may fail");
    }
    if (grouped && planned.Is<effect::Partition>()) {
      return InvalidArgument(planned.kind->name.get(),
                             "() divides single samples, so put it before batch() or pack()");
    }
    grouped |= MakesGroups(planned);
  }
  return {};
}

// How much of the sequence "shuffle, skip, repeat" a pipeline contains, in that order.
enum class Reshuffle { kNone, kShuffled, kSkipped, kRepeated };

Reshuffle ReshuffleOf(const v1::Pipeline& pipeline) {
  using enum Reshuffle;
  Reshuffle seen = kNone;
  for (const auto& input : InputsOf(pipeline.source())) {
    seen = std::max(seen, ReshuffleOf(input.pipeline()));
  }
  for (const PlannedStage& planned : ValidStages(pipeline)) {
    const auto* slice = planned.As<effect::Slice>();
    const auto* repeat = planned.As<effect::Repeat>();
    if (seen == kNone && planned.Is<effect::Shuffle>()) seen = kShuffled;
    if (seen == kShuffled && slice && slice->skip > 0) seen = kSkipped;
    if (seen == kSkipped && repeat && repeat->passes > 1) seen = kRepeated;
  }
  return seen;
}

bool CommutesWithPartition(const PlannedStage& planned) {
  return planned
      .Is<effect::OneToOne, effect::ShardPoint, effect::Shuffle, effect::Repeat, effect::Filter>();
}

}  // namespace

StatusOr<PlannedStage> PlanStage(const v1::Stage& stage) {
  HR_ASSIGN_OR_RETURN(const StageKind* kind, KindOf(stage));
  if (Status status = kind->check(stage); !status.ok())
    return WithContext(status, kind->name.get());
  return PlannedStage{stage, kind, kind->effect(stage)};
}

StatusOr<PlannedStages> OrderStages(const v1::Pipeline& pipeline, bool in_rounds) {
  PlannedStages written;
  uint64_t id = pipeline.source().stages_before();  // Zero is the source's.
  for (const v1::Stage& stage : pipeline.stages()) {
    HR_ASSIGN_OR_RETURN(PlannedStage planned, PlanStage(stage));
    if (!planned.Is<effect::ShardPoint>()) planned.id = ++id;
    if (stage.id() != 0) planned.id = stage.id();
    written.push_back(std::move(planned));
  }
  HR_RETURN_IF_ERROR(CheckSingleSamples(pipeline.source(), written));
  if (ReshuffleOf(pipeline) == Reshuffle::kRepeated) return ReshuffledSkip();
  if (in_rounds) HR_RETURN_IF_ERROR(CheckRounds(pipeline.source(), written));

  PlannedStages stages;
  for (PlannedStage& planned : written) {
    auto place = stages.end();
    while (planned.Is<effect::Partition>() && place != stages.begin() &&
           CommutesWithPartition(place[-1])) {
      --place;
    }
    stages.insert(place, std::move(planned));
  }
  return stages;
}

bool AnyInputStage(const v1::Source& source, bool (*test)(const PlannedStage&)) {
  return std::ranges::any_of(InputsOf(source), [&](const auto& input) {
    return std::ranges::any_of(ValidStages(input.pipeline()), test) ||
           AnyInputStage(input.pipeline().source(), test);
  });
}

bool SkipsReshuffled(const v1::Pipeline& pipeline) {
  return ReshuffleOf(pipeline) >= Reshuffle::kSkipped;
}

Status ReshuffledSkip() {
  return InvalidArgument(
      "skip() after shuffle() is good for one pass only: the next has another order, and so has "
      "the samples that the first left out. To hold out a validation set, use split(fraction); to "
      "resume, use load_state_dict(); or else put skip() before shuffle()");
}

}  // namespace headrace
