#include "headrace/pipeline/program.h"

#include "headrace/pipeline/image_stage.h"
#include "headrace/pipeline/indexed_stages.h"
#include "headrace/pipeline/lane_stages.h"
#include "headrace/pipeline/split_cursor.h"

namespace headrace {
namespace {

using Stages = std::span<const PlannedStage>;

const PlannedStage& TakeFirst(Stages& stages) {
  return std::exchange(stages, stages.subspan(1)).front();
}

bool StartsWithTransform(Stages stages) {
  return stages[0].stage.has_map() || stages[0].stage.has_image();
}

StatusOr<std::shared_ptr<const Transform>> TakeTransform(Stages& stages, const Functions& functions,
                                                         const Describer& describer) {
  if (stages[0].stage.has_image()) return FuseImageStages(stages, describer);
  const PlannedStage& planned = TakeFirst(stages);
  HR_ASSIGN_OR_RETURN(auto function, FindFunction(functions, planned.stage.map().index()));
  return MakeMap(std::move(function), planned.id, describer);
}

StatusOr<Batcher> MakeBatcher(const PlannedStage& planned, const Functions& functions,
                              const Describer& describer) {
  const v1::Stage::Batch& batch = planned.stage.batch();
  Batcher batcher{.size = batch.size(), .stage = planned.id, .describer = describer};
  if (batch.remainder() == v1::Stage::Batch::DROP) batcher.remainder = Batcher::Remainder::kDrop;
  if (batch.remainder() == v1::Stage::Batch::PAD) batcher.remainder = Batcher::Remainder::kPad;
  if (batch.has_collate()) {
    HR_ASSIGN_OR_RETURN(batcher.collate, FindFunction(functions, batch.collate().index()));
  }
  return batcher;
}

StatusOr<Output> Finish(Sample& sample, const Describer& describer, const Context& context) {
  HR_RETURN_IF_ERROR(Materialize(sample, "sending the result", describer, context.output));
  return Output{std::move(sample.value), sample.valid_rows};
}

}  // namespace

StatusOr<std::optional<Output>> Lane::Next(const Context& context) {
  Samples samples;
  HR_RETURN_IF_ERROR(cursor_->Read(1, samples, context));
  if (samples.empty()) return std::nullopt;
  digest_ = Digest(samples, digest_);
  HR_ASSIGN_OR_RETURN(Output output, Finish(samples[0], describer_, context));
  return output;
}

Position Lane::Save() const {
  Position position = {digest_};
  cursor_->Save(position);
  return position;
}

StatusOr<std::unique_ptr<const Program>> Program::Build(const v1::Pipeline& pipeline,
                                                        uint32_t lanes,
                                                        std::span<const Element> constants,
                                                        const Functions& functions) {
  auto program = std::make_unique<Program>();
  HR_ASSIGN_OR_RETURN(program->plan_, PlanPipeline(pipeline, lanes));
  HR_ASSIGN_OR_RETURN(program->source_, BuildSource(pipeline.source(), constants, functions));
  HR_RETURN_IF_ERROR(program->AddIndexedStages(functions));
  if (!program->plan_.indexed()) HR_RETURN_IF_ERROR(program->AddLaneStages(functions));
  return std::unique_ptr<const Program>(std::move(program));
}

Status Program::AddIndexedStages(const Functions& functions) {
  const Describer& describer = *source_.describer;
  indexed_ = source_.indexed;
  for (Stages stages = plan_.indexed_stages; !stages.empty();) {
    if (StartsWithTransform(stages)) {
      HR_ASSIGN_OR_RETURN(auto transform, TakeTransform(stages, functions, describer));
      indexed_ = TransformIndexed(indexed_, std::move(transform));
      continue;
    }
    const PlannedStage& planned = TakeFirst(stages);
    const auto& [stage, id, length] = planned;
    if (stage.has_shuffle()) indexed_ = ShuffleIndexed(indexed_, length, id);
    if (stage.has_skip()) indexed_ = SkipIndexed(indexed_, stage.skip());
    if (stage.has_repeat()) indexed_ = RepeatIndexed(indexed_, length);
    if (stage.has_batch()) {
      HR_ASSIGN_OR_RETURN(Batcher batcher, MakeBatcher(planned, functions, describer));
      indexed_ = BatchIndexed(indexed_, length, std::move(batcher));
    }
  }
  return {};
}

Status Program::AddLaneStages(const Functions& functions) {
  const Describer& describer = *source_.describer;
  open_ = ReadSplits(
      indexed_ ? SplitByRange(indexed_, plan_.length, plan_.split_length) : source_.splits,
      {.splits = plan_.splits, .lanes = plan_.lanes, .shuffled = plan_.shuffle_splits});
  for (Stages stages = plan_.lane_stages; !stages.empty();) {
    if (StartsWithTransform(stages)) {
      HR_ASSIGN_OR_RETURN(auto transform, TakeTransform(stages, functions, describer));
      open_ = TransformLane(std::move(open_), std::move(transform));
      continue;
    }
    const PlannedStage& planned = TakeFirst(stages);
    const v1::Stage& stage = planned.stage;
    if (stage.has_filter()) {
      HR_ASSIGN_OR_RETURN(auto function, FindFunction(functions, stage.filter().index()));
      open_ = FilterLane(std::move(open_), {std::move(function), planned.id, describer});
    } else if (stage.has_flat_map()) {
      HR_ASSIGN_OR_RETURN(auto function, FindFunction(functions, stage.flat_map().index()));
      open_ = FlatMapLane(std::move(open_), {std::move(function), planned.id, describer});
    } else if (stage.has_batch()) {
      HR_ASSIGN_OR_RETURN(Batcher batcher, MakeBatcher(planned, functions, describer));
      open_ = BatchLane(std::move(open_), std::move(batcher));
    } else if (stage.has_shuffle()) {
      const Window window{stage.shuffle().window_samples(), stage.shuffle().window_bytes()};
      open_ = ShuffleLane(std::move(open_), window, planned.id);
    } else if (stage.has_repeat()) {
      std::optional<uint64_t> count;
      if (stage.repeat().has_count()) count = stage.repeat().count();
      open_ = RepeatLane(std::move(open_), count, plan_.lanes);
    } else {
      open_ = SliceLane(std::move(open_), stage.skip(), stage.has_take() ? stage.take() : kEndless);
    }
  }
  return {};
}

StatusOr<std::vector<Output>> Program::Compute(std::span<const uint64_t> indices,
                                               const Context& context) const {
  std::vector<Place> places;
  places.reserve(indices.size());
  for (uint64_t index : indices) {
    if (!plan_.indexed() || index >= plan_.length) {
      return InvalidArgument("the pipeline has no batch ", index);
    }
    places.push_back({.index = index});
  }
  HR_ASSIGN_OR_RETURN(Samples samples, indexed_->Get(std::move(places), context));
  std::vector<Output> outputs(samples.size());
  for (size_t i = 0; i < samples.size(); ++i) {
    HR_ASSIGN_OR_RETURN(outputs[i], Finish(samples[i], *source_.describer, context));
  }
  return outputs;
}

StatusOr<std::unique_ptr<Lane>> Program::OpenLane(uint32_t lane, const Position& position,
                                                  const Context& context) const {
  if (lane >= plan_.lanes) return InvalidArgument("the pipeline has no lane ", lane);
  PositionReader words(position);
  const uint64_t digest = words.Next();
  CursorPtr cursor = open_(lane, 0);
  HR_RETURN_IF_ERROR(cursor->Restore(words, context));
  return std::make_unique<Lane>(std::move(cursor), digest, *source_.describer);
}

}  // namespace headrace
