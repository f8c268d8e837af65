#include "headrace/pipeline/program.h"

#include "headrace/pipeline/bucket_cursor.h"
#include "headrace/pipeline/example_stage.h"
#include "headrace/pipeline/image_stage.h"
#include "headrace/pipeline/indexed_stages.h"
#include "headrace/pipeline/lane_stages.h"
#include "headrace/pipeline/mix_source.h"
#include "headrace/pipeline/pack_cursor.h"
#include "headrace/pipeline/select_cursor.h"
#include "headrace/pipeline/skip_cursor.h"
#include "headrace/pipeline/split_cursor.h"
#include "headrace/pipeline/split_stage.h"
#include "headrace/pipeline/stage_kinds.h"
#include "headrace/pipeline/stage_order.h"
#include "headrace/pipeline/timed_stages.h"

namespace headrace {
namespace {

using Stages = std::span<const PlannedStage>;

const PlannedStage& TakeFirst(Stages& stages) {
  return std::exchange(stages, stages.subspan(1)).front();
}

std::string NameOfTaken(Stages before, Stages left, const Functions& functions) {
  return NameOfStages(before.first(before.size() - left.size()), functions);
}

bool StartsWithTransform(Stages stages) { return IsOneToOne(stages[0].stage); }

StatusOr<std::shared_ptr<const Transform>> TakeTransform(Stages& stages, const Functions& functions,
                                                         const Describer& describer) {
  if (stages[0].stage.has_image()) return FuseImageStages(stages, describer);
  const PlannedStage& planned = TakeFirst(stages);
  if (planned.stage.has_parse_example()) {
    return MakeExampleParser(planned.stage.parse_example(), describer);
  }
  HR_ASSIGN_OR_RETURN(auto function, FindFunction(functions, planned.stage.map().index()));
  return MakeMap(std::move(function), planned.id, describer);
}

// `boundary` is zero outside a bucket that has one.
Padding MakePadding(const v1::Padding& description, uint32_t boundary) {
  const auto rule = [&](const v1::Padding::Rule& from) {
    return PadRule{from.value(), from.to_boundary() ? boundary : from.length()};
  };
  Padding padding{.others = rule(description.others())};
  for (const v1::Padding::Rule& field : description.fields()) {
    if (const std::optional<Key> key = FieldOf(field.field())) padding.fields[*key] = rule(field);
  }
  return padding;
}

StatusOr<Batcher> MakeBatcher(const v1::Stage::Batch& batch, uint64_t stage,
                              const Functions& functions, const Describer& describer,
                              uint32_t boundary = 0) {
  Batcher batcher{.size = batch.size(), .stage = stage, .describer = describer};
  if (batch.remainder() == v1::Stage::Batch::DROP) batcher.remainder = Batcher::Remainder::kDrop;
  if (batch.remainder() == v1::Stage::Batch::PAD) batcher.remainder = Batcher::Remainder::kPad;
  if (batch.has_padding()) batcher.padding = MakePadding(batch.padding(), boundary);
  if (batch.has_collate()) {
    HR_ASSIGN_OR_RETURN(batcher.collate, FindFunction(functions, batch.collate().index()));
  }
  return batcher;
}

Window WindowOf(const v1::Stage::Shuffle& limits) {
  return {limits.window_samples(), limits.window_bytes()};
}

StatusOr<Buckets> MakeBuckets(const PlannedStage& planned, uint32_t round_size,
                              const Functions& functions, const Describer& describer) {
  const v1::Stage::Bucket& bucket = planned.stage.bucket();
  Buckets buckets{.boundaries = {bucket.boundaries().begin(), bucket.boundaries().end()},
                  .field = FieldOf(bucket.field()),
                  .window = WindowOf(bucket.window()),
                  .round_size = round_size};
  for (int i = 0; i < bucket.sizes_size(); ++i) {
    const uint32_t boundary = i < bucket.boundaries_size() ? bucket.boundaries(i) : 0;
    HR_ASSIGN_OR_RETURN(Batcher batcher,
                        MakeBatcher(bucket.batch(), planned.id, functions, describer, boundary));
    batcher.size = bucket.sizes(i);
    buckets.batchers.push_back(std::move(batcher));
  }
  if (bucket.has_function()) {
    HR_ASSIGN_OR_RETURN(buckets.measure, FindFunction(functions, bucket.function().index()));
  }
  return buckets;
}

Packing MakePacking(const v1::Stage::Pack& pack, const Describer& describer) {
  Packing packing{
      .length = pack.length(), .padding = MakePadding(pack.padding(), 0), .describer = describer};
  for (const v1::Field& field : pack.fields()) packing.fields.push_back(*FieldOf(field));
  return packing;
}

StatusOr<Output> Finish(Sample& sample, const Describer& describer, const Context& context) {
  if (const auto* host = sample.value.As<Element::Host>()) {
    StatusOr<Element> value = (*host)->MaterializeResult(context.output);
    if (!value.ok()) return describer.Blame(value.status(), "sending the result", sample);
    sample.value = *std::move(value);
  }
  return Output{std::move(sample.value), sample.valid_rows};
}

}  // namespace

StatusOr<std::optional<Output>> Lane::Next(const Context& context) {
  Samples samples;
  std::optional<Context> counting;  // A copy may allocate, so only skip_errors pays for one.
  if (!skips_.tallies.empty()) counting.emplace(context).skips = &skips_;
  HR_RETURN_IF_ERROR(cursor_->Read(1, samples, counting ? *counting : context));
  if (samples.empty()) return std::nullopt;
  digest_ = Digest(samples, digest_);
  HR_ASSIGN_OR_RETURN(Output output, Finish(samples[0], describer_, context));
  return output;
}

Position Lane::Save() const {
  Position position = {digest_};
  for (const auto& [seen, skipped] : skips_.tallies)
    position.insert(position.end(), {seen, skipped});
  cursor_->Save(position);
  return position;
}

StatusOr<std::unique_ptr<const Program>> Program::Build(const v1::Pipeline& pipeline,
                                                        const v1::Division& division,
                                                        std::span<const Element> constants,
                                                        const Functions& functions,
                                                        const Importer* importer) {
  auto program = std::make_unique<Program>();
  HR_ASSIGN_OR_RETURN(program->plan_, PlanPipeline(pipeline, division));
  program->has_one_pass_ = SkipsReshuffled(pipeline);
  StageList timed;
  program->timed_ = &timed;
  HR_RETURN_IF_ERROR(program->Assemble(pipeline.source(), constants, functions, importer));
  program->timed_ = nullptr;
  program->stage_names_ = std::move(timed).Finish();
  return std::unique_ptr<const Program>(std::move(program));
}

Status Program::Assemble(const v1::Source& source, std::span<const Element> constants,
                         const Functions& functions, const Importer* importer) {
  if (source.has_mix()) {
    HR_ASSIGN_OR_RETURN(source_, BuildMix(source.mix(), constants, functions));
  } else if (source.has_imported() && importer) {
    HR_ASSIGN_OR_RETURN(source_, importer->Import(source, constants));
  } else {
    HR_ASSIGN_OR_RETURN(source_, BuildSource(source, constants, functions));
  }
  const std::string name = NameOfSource(source, functions);
  if (source_.indexed) indexed_ = timed_->Add(name, source_.indexed);
  HR_RETURN_IF_ERROR(AddIndexedStages(functions));
  return plan_.indexed() ? Status() : AddLaneStages(name, functions);
}

StatusOr<Source> Program::BuildMix(const v1::Source::Mix& mix, std::span<const Element> constants,
                                   const Functions& functions) {
  std::vector<MixInput> inputs;
  for (const v1::Source::Mix::Input& input : mix.inputs()) {
    if (input.first_constant() > constants.size() || input.first_function() > functions.size()) {
      return InvalidArgument("an input of mix lacks its data");
    }
    Program inner;
    inner.plan_ = plan_.inputs[inputs.size()];
    inner.timed_ = timed_;
    inner.next_tally_ = next_tally_;
    HR_RETURN_IF_ERROR(inner.Assemble(
        input.pipeline().source(), constants.subspan(input.first_constant()),
        {functions.begin() + input.first_function(), functions.end()}, /*importer=*/nullptr));
    next_tally_ = inner.next_tally_;
    inputs.push_back({std::move(inner.open_), inner.source_.describer, input.weight()});
  }
  return MakeMixSource(std::move(inputs), mix.stops_at_first());
}

Status Program::AddIndexedStages(const Functions& functions) {
  for (Stages stages = plan_.indexed_stages; !stages.empty();) {
    const Stages before = stages;
    HR_RETURN_IF_ERROR(AddIndexedStage(stages, functions));
    indexed_ = timed_->Add(NameOfTaken(before, stages, functions), indexed_);
  }
  return {};
}

Status Program::AddIndexedStage(Stages& stages, const Functions& functions) {
  const Describer& describer = *source_.describer;
  if (StartsWithTransform(stages)) {
    HR_ASSIGN_OR_RETURN(auto transform, TakeTransform(stages, functions, describer));
    indexed_ = TransformIndexed(indexed_, std::move(transform));
    return {};
  }
  const PlannedStage& planned = TakeFirst(stages);
  if (planned.stage.has_batch()) {
    HR_ASSIGN_OR_RETURN(Batcher batcher,
                        MakeBatcher(planned.stage.batch(), planned.id, functions, describer));
    indexed_ =
        BatchIndexed(indexed_, planned, std::move(batcher), planned.id == plan_.resizable.id);
  } else if (!planned.stage.has_take()) {
    indexed_ = MoveIndexed(indexed_, planned);
  }
  return {};
}

Status Program::AddLaneStages(const std::string& source_name, const Functions& functions) {
  // Before a mark, every lane reads everything.
  const Deal deal{.splits = plan_.splits,
                  .lanes = plan_.has_mark ? 1 : plan_.lanes,
                  .shuffled = plan_.shuffle_splits,
                  .on_demand = plan_.on_demand && !plan_.has_mark};
  open_ = ReadSplits(
      indexed_ ? SplitByRange(indexed_, plan_.length, plan_.split_length) : source_.splits, deal);
  if (!indexed_) open_ = timed_->Add(source_name, std::move(open_));
  for (Stages stages = plan_.lane_stages; !stages.empty();) {
    const Stages before = stages;
    if (StartsWithTransform(stages)) {
      HR_ASSIGN_OR_RETURN(auto transform, TakeTransform(stages, functions, *source_.describer));
      open_ = TransformLane(std::move(open_), std::move(transform));
    } else {
      HR_ASSIGN_OR_RETURN(open_, LaneStage(TakeFirst(stages), functions));
    }
    open_ = timed_->Add(NameOfTaken(before, stages, functions), std::move(open_));
  }
  return {};
}

StatusOr<CursorFactory> Program::LaneStage(const PlannedStage& planned,
                                           const Functions& functions) {
  const Describer& describer = *source_.describer;
  const v1::Stage& stage = planned.stage;
  CursorFactory input = std::move(open_);
  if (stage.has_filter()) {
    HR_ASSIGN_OR_RETURN(auto function, FindFunction(functions, stage.filter().index()));
    return FilterLane(std::move(input), {std::move(function), planned.id, describer});
  }
  if (stage.has_flat_map()) {
    HR_ASSIGN_OR_RETURN(auto function, FindFunction(functions, stage.flat_map().index()));
    return FlatMapLane(std::move(input), {std::move(function), planned.id, describer});
  }
  if (stage.has_batch()) {
    HR_ASSIGN_OR_RETURN(auto batcher, MakeBatcher(stage.batch(), planned.id, functions, describer));
    return BatchLane(std::move(input), std::move(batcher));
  }
  if (stage.has_bucket()) {
    HR_ASSIGN_OR_RETURN(auto buckets,
                        MakeBuckets(planned, std::max(1U, plan_.round_size), functions, describer));
    return BucketLane(std::move(input), std::move(buckets));
  }
  if (stage.has_pack()) return PackLane(std::move(input), MakePacking(stage.pack(), describer));
  if (stage.has_split()) return SplitLane(std::move(input), stage.split());
  if (stage.has_skip_errors()) {
    return SkipErrorsLane(std::move(input), stage.skip_errors().fraction_max(), next_tally_++);
  }
  if (stage.has_shuffle()) {
    return ShuffleLane(std::move(input), WindowOf(stage.shuffle()), planned.id);
  }
  if (stage.has_repeat()) {
    std::optional<uint64_t> count;
    if (stage.repeat().has_count()) count = stage.repeat().count();
    return RepeatLane(std::move(input), count, plan_.lanes);
  }
  if (IsMark(stage)) {
    return plan_.on_demand ? SelectPieces(std::move(input))
                           : SelectInTurn(std::move(input), plan_.lanes);
  }
  if (stage.has_shard()) {
    return SelectEvery(std::move(input), stage.shard().index(), stage.shard().count());
  }
  return SliceLane(std::move(input), stage.skip(), stage.has_take() ? stage.take() : kEndless);
}

StatusOr<Output> Program::Compute(uint64_t index, const Context& context) const {
  if (has_one_pass_ && context.epoch > 0) return ReshuffledSkip();
  if (!plan_.indexed() || index >= plan_.length) {
    return InvalidArgument("the pipeline has no batch ", index);
  }
  HR_ASSIGN_OR_RETURN(Samples samples, indexed_->Get({{.index = index}}, context));
  return Finish(samples[0], *source_.describer, context);
}

StatusOr<std::unique_ptr<Lane>> Program::OpenLane(uint32_t lane, const Position& position,
                                                  const Context& context) const {
  if (!plan_.HasLane(lane) || (plan_.on_demand && !context.pieces)) {
    return InvalidArgument("the pipeline has no lane ", lane);
  }
  // Each copy is a pass of its own, and so has its own randomness.
  const uint64_t pass = plan_.on_demand ? lane : 0;
  if (has_one_pass_ && (context.epoch > 0 || pass > 0)) return ReshuffledSkip();
  PositionReader words(position);
  const uint64_t digest = words.Next();
  Skips skips;
  for (size_t i = 0; i < plan_.skip_rules.size(); ++i) {
    skips.tallies.push_back({words.Next(), words.Next()});
  }
  CursorPtr cursor = open_(lane, pass);
  HR_RETURN_IF_ERROR(cursor->Restore(words, context));
  return std::make_unique<Lane>(std::move(cursor), digest, std::move(skips), *source_.describer);
}

}  // namespace headrace
