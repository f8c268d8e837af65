#include "headrace/pipeline/program.h"

#include "headrace/io/disk_cache.h"
#include "headrace/pipeline/course_reading.h"
#include "headrace/pipeline/cursors.h"
#include "headrace/pipeline/dealing.h"
#include "headrace/pipeline/reach.h"
#include "headrace/pipeline/timed_stages.h"

namespace headrace {
namespace {

// An indexed stage that finds each output somewhere in its input.
class LookupStage final : public Indexed {
 public:
  LookupStage(IndexedPtr input, PlannedStage planned)
      : input_(std::move(input)), planned_(std::move(planned)) {}

  StatusOr<Samples> Get(std::vector<Place> places, const Context& context) const override {
    return input_->Get(InInput(std::move(places), context), context);
  }
  bool HasRows() const override { return input_->HasRows(); }
  StatusOr<RowRefs> GetRows(std::vector<Place> places, const Context& context) const override {
    return input_->GetRows(InInput(std::move(places), context), context);
  }

 private:
  std::vector<Place> InInput(std::vector<Place> places, const Context& context) const {
    const auto find = planned_.kind->random_access.get()->find;
    for (Place& place : places) place = find(planned_, place, context.seed, context.epoch);
    return places;
  }

  IndexedPtr input_;
  PlannedStage planned_;
};

class TransformStage final : public Indexed {
 public:
  TransformStage(IndexedPtr input, TransformPtr transform)
      : input_(std::move(input)), transform_(std::move(transform)) {}

  StatusOr<Samples> Get(std::vector<Place> places, const Context& context) const override {
    HR_ASSIGN_OR_RETURN(Samples samples, input_->Get(std::move(places), context));
    HR_RETURN_IF_ERROR(transform_->Apply(samples, context));
    return samples;
  }

 private:
  IndexedPtr input_;
  TransformPtr transform_;
};

// A pipeline from its source to its last stage.
struct Chain {
  std::shared_ptr<const Describer> describer;
  IndexedPtr indexed;
  CursorFactory open;  // Null if the plan is indexed.
  std::vector<double> shares;
};

// The same for all jobs that read these files, whatever their stages.
uint64_t DatasetInCache(const v1::Source& source) {
  uint64_t digest = 0;
  for (const v1::FileVersion& file : source.versions()) {
    digest = AddToDataset(digest, file.path());
  }
  return digest;
}

// Builds the chains of a job's pipeline and of its inputs.
class ChainBuilder {
 public:
  StatusOr<Chain> Build(const v1::Source& description, const Plan& plan,
                        const Attachments& attachments, const Importer* importer,
                        bool is_shuffled_later = false) {
    HR_ASSIGN_OR_RETURN(const SourceKind* kind, KindOf(description));
    SourceSetup setup{attachments, description, {}, importer, kind->name.get()};
    const PlannedCourse* ordered = plan.course && plan.course->shape ? plan.course.get() : nullptr;
    setup.is_shuffled = is_shuffled_later || ordered ||
                        std::ranges::any_of(plan.indexed_stages,
                                            &PlannedStage::Is<effect::Shuffle, effect::Partition>);
    setup.disk_cache = std::make_shared<DiskCache>(setup.cache, DatasetInCache(description));
    setup.mix_order = plan.mix_order;
    setup.plan = &plan;
    HR_RETURN_IF_ERROR(BuildInputs(plan, setup));
    HR_ASSIGN_OR_RETURN(Source source, kind->build(setup));
    Chain chain{source.describer};
    if (source.indexed) chain.indexed = timer_.Add(setup.label, source.indexed);
    const std::span<const PlannedStage> stages = plan.indexed_stages;
    const size_t order_place = ordered ? ordered->order_place : stages.size();
    HR_RETURN_IF_ERROR(AddStages(stages.first(order_place), plan, attachments, chain));
    if (ordered && plan.indexed()) {
      HR_ASSIGN_OR_RETURN(chain.indexed, ReadInOrder(std::move(chain.indexed), *ordered));
      HR_RETURN_IF_ERROR(AddStages(stages.subspan(order_place), plan, attachments, chain));
    }
    if (plan.indexed()) return chain;

    if (chain.indexed) {
      source.splits = SplitByRange(chain.indexed, plan.length, plan.split_length,
                                   plan.periods.value_or(IndexPeriods()));
    }
    DealtSplits dealt = DealSplits(source, description, plan);
    chain.open = std::move(dealt.open);
    chain.shares = std::move(dealt.shares);
    if (CountsSourceSamples(plan, description) && !RunsInLanes(plan, description)) {
      source.indexed = chain.indexed;
      HR_ASSIGN_OR_RETURN(chain.open, ReadPhases(std::move(chain.open), source, description, plan));
    }
    if (!chain.indexed) chain.open = timer_.Add(setup.label, std::move(chain.open));
    HR_RETURN_IF_ERROR(AddStages(plan.lane_stages, plan, attachments, chain));
    return chain;
  }

  std::vector<std::string> StageNames() && { return std::move(timer_).Finish(); }

 private:
  Status BuildInputs(const Plan& plan, SourceSetup& setup) {
    for (const auto& input : InputsOf(setup.source)) {
      if (input.first_constant() > setup.constants.size() ||
          input.first_function() > setup.functions.size()) {
        return MismatchedData();
      }
      const Attachments own{setup.constants.subspan(input.first_constant()),
                            setup.functions.subspan(input.first_function()), setup.cache};
      HR_ASSIGN_OR_RETURN(Chain chain,
                          Build(input.pipeline().source(), plan.inputs[setup.inputs.size()], own,
                                nullptr, setup.is_shuffled));
      setup.inputs.push_back({std::move(chain.open), std::move(chain.describer),
                              std::move(chain.indexed), plan.inputs[setup.inputs.size()].length,
                              input.name(), std::move(chain.shares)});
    }
    return {};
  }

  // Extends the chain's lanes if it has them, and else its indexed part.
  Status AddStages(std::span<const PlannedStage> stages, const Plan& plan,
                   const Attachments& attachments, Chain& chain) {
    while (!stages.empty()) {
      const PlannedStage& planned = std::exchange(stages, stages.subspan(1)).front();
      if (planned.Is<effect::ShardPoint>()) {
        chain.open = plan.on_demand ? SelectGranted(std::move(chain.open))
                                    : SelectInTurn(std::move(chain.open), plan.lanes);
        continue;
      }
      StageSetup setup{planned, attachments, *chain.describer, plan.lanes, plan.round_size};
      setup.course = plan.course;
      setup.follows_source = chain.open && FollowsSource(plan, &planned - plan.lane_stages.data());
      setup.is_resizable = planned.id == plan.resizable.id;
      if (SkippedShareMax(planned.effect)) setup.skip_counter = skip_counters_++;
      // Stages that only count samples take too little time to be listed.
      if (!planned.Is<effect::Slice, effect::Stride, effect::Repeat>()) {
        setup.label = planned.kind->name;
      }
      HR_RETURN_IF_ERROR(planned.kind->transform ? AddTransform(setup, stages, chain)
                                                 : AddStage(setup, chain));
      if (chain.open) {
        chain.open = timer_.Add(setup.label, std::move(chain.open));
      } else {
        chain.indexed = timer_.Add(setup.label, std::move(chain.indexed));
      }
    }
    return {};
  }

  // Removes from `following` the stages that the transform fuses.
  static Status AddTransform(StageSetup& setup, std::span<const PlannedStage>& following,
                             Chain& chain) {
    HR_ASSIGN_OR_RETURN(std::unique_ptr<Transform> transform, setup.kind->transform(setup));
    for (; !following.empty() && transform->Fuse(following[0]); following = following.subspan(1)) {
      absl::StrAppend(&setup.label, "+", following[0].kind->name.get());
    }
    if (chain.open) {
      chain.open = TransformLane(std::move(chain.open), std::move(transform));
    } else {
      chain.indexed =
          std::make_shared<TransformStage>(std::move(chain.indexed), std::move(transform));
    }
    return {};
  }

  static Status AddStage(StageSetup& setup, Chain& chain) {
    if (chain.open) {
      HR_ASSIGN_OR_RETURN(chain.open, setup.kind->cursor(std::move(chain.open), setup));
    } else if (const auto gather = setup.kind->random_access.get()->gather) {
      HR_ASSIGN_OR_RETURN(chain.indexed, gather(std::move(chain.indexed), setup));
    } else {
      chain.indexed = std::make_shared<LookupStage>(std::move(chain.indexed), setup);
    }
    return {};
  }

  StageTimer timer_;
  size_t skip_counters_ = 0;
};

std::unique_ptr<JoinLog> NewJoinLog(const Context& context) {
  return context.contents == Contents::kProvenance ? std::make_unique<JoinLog>() : nullptr;
}

StatusOr<Output> Finish(Sample& sample, Flaws flaws, const Describer& describer,
                        const Context& context) {
  if (context.contents != Contents::kData) {
    Output output{.valid_rows = sample.valid_rows};
    if (context.contents == Contents::kNothing) return output;
    HR_ASSIGN_OR_RETURN(output.value, DescribeRows(sample, describer, context));
    return output;
  }
  if (const auto* host = sample.value.As<Element::Host>()) {
    StatusOr<Element> value = (*host)->MaterializeResult(context.output);
    if (!value.ok()) return describer.Annotate(value.status(), "sending the result", sample);
    sample.value = *std::move(value);
  }
  return Output{std::move(sample.value), sample.valid_rows, std::move(flaws)};
}

}  // namespace

StatusOr<std::optional<Output>> Lane::Next(const Context& context) {
  Samples samples;
  Flaws flaws;
  Context counting = context;
  counting.skips = &skips_;
  counting.flaws = &flaws;
  counting.joins = joins_.get();
  HR_RETURN_IF_ERROR(cursor_->Read(1, samples, counting));
  if (samples.empty()) return std::nullopt;
  digest_ = Digest(samples, digest_);
  HR_ASSIGN_OR_RETURN(Output output, Finish(samples[0], std::move(flaws), describer_, context));
  LaneMarks marks;
  cursor_->Mark(marks);
  output.marks = {marks.period, std::move(marks.exhausted)};
  return output;
}

Position Lane::Save() const {
  Position position = {digest_};
  for (const auto& [seen, skipped] : skips_.counts)
    position.insert(position.end(), {seen, skipped});
  if (has_reach_) {
    Reach reach;
    cursor_->FindReach(reach);
    reach.AppendTo(position);
  }
  cursor_->Save(position);
  return position;
}

StatusOr<std::unique_ptr<const Program>> Program::Build(
    const v1::Pipeline& pipeline, const v1::Division& division, std::span<const Element> constants,
    const Functions& functions, const Importer* importer, const CacheOptions& cache) {
  auto program = std::make_unique<Program>();
  HR_ASSIGN_OR_RETURN(program->plan_, PlanPipeline(pipeline, division));
  program->has_reach_ = CountsSourceSamples(program->plan_, pipeline.source());
  program->has_one_pass_ = SkipsReshuffled(pipeline);
  ChainBuilder builder;
  HR_ASSIGN_OR_RETURN(Chain chain, builder.Build(pipeline.source(), program->plan_,
                                                 {constants, functions, cache}, importer));
  program->describer_ = std::move(chain.describer);
  program->indexed_ = std::move(chain.indexed);
  program->open_ = std::move(chain.open);
  program->stage_names_ = std::move(builder).StageNames();
  return std::unique_ptr<const Program>(std::move(program));
}

StatusOr<Output> Program::Compute(uint64_t index, const Context& context) const {
  if (has_one_pass_ && context.epoch > 0) return ReshuffledSkip();
  if (!plan_.indexed() || index >= plan_.length) {
    return InvalidArgument("the pipeline has no batch ", index);
  }
  Flaws flaws;
  flaws.skips.counts.resize(plan_.skip_rules.size());
  Context counting = context;
  counting.skips = &flaws.skips;
  counting.flaws = &flaws;
  const std::unique_ptr<JoinLog> joins = NewJoinLog(context);
  counting.joins = joins.get();
  HR_ASSIGN_OR_RETURN(Samples samples, indexed_->Get({{.index = index}}, counting));
  if (samples.empty()) {
    if (!context.wants_stand_in) return flaws.skips.last_fault;
    HR_ASSIGN_OR_RETURN(samples, FindStandIn(index, counting));
    samples[0].valid_rows = 0;
  }
  return Finish(samples[0], std::move(flaws), *describer_, context);
}

// It is one of the plan's own outputs, so it has no sample that was held out. Bad samples often
// lie together, so the outputs are tried in a random order.
StatusOr<Samples> Program::FindStandIn(uint64_t index, Context context) const {
  Skips skips{.counts = std::vector<Skips::Count>(plan_.skip_rules.size())};
  context.skips = &skips;
  context.flaws = nullptr;
  context.part.reset();
  context.shift = {};
  const uint64_t choices = std::min<uint64_t>(plan_.length, UINT32_MAX);
  for (uint64_t i = 0; i < choices && skips.counts[0].seen < kSeenMin; ++i) {
    HR_RETURN_IF_ERROR(context.Check());
    const uint64_t other = Permute(i, choices, MixKey(context.seed, context.epoch, index));
    HR_ASSIGN_OR_RETURN(Samples samples, indexed_->Get({{.index = other}}, context));
    if (!samples.empty()) return samples;
  }
  return DataError(
      "skip_errors: ", skips.counts[0].seen, " of ", skips.counts[0].seen,
      " samples were bad, so there is nothing to deliver; the last: ", skips.last_fault.message());
}

StatusOr<std::unique_ptr<Lane>> Program::OpenLane(uint32_t lane, const Position& position,
                                                  const Context& context) const {
  if (!plan_.HasLane(lane) || (plan_.on_demand && !context.granted)) {
    return InvalidArgument("the pipeline has no lane ", lane);
  }
  // Each copy is a pass of its own, and so has its own randomness.
  const uint64_t pass = plan_.on_demand ? lane : 0;
  if (has_one_pass_ && (context.epoch > 0 || pass > 0)) return ReshuffledSkip();
  PositionReader words(position);
  const uint64_t digest = words.Next();
  Skips skips;
  for (size_t i = 0; i < plan_.skip_rules.size(); ++i) {
    skips.counts.push_back({words.Next(), words.Next()});
  }
  if (has_reach_) Reach::Read(words);
  CursorPtr cursor = open_(lane, pass);
  std::unique_ptr<JoinLog> joins = NewJoinLog(context);
  Context restoring = context;
  restoring.joins = joins.get();
  HR_RETURN_IF_ERROR(cursor->Restore(words, restoring));
  return std::make_unique<Lane>(std::move(cursor), digest, std::move(skips), *describer_,
                                std::move(joins), has_reach_);
}

}  // namespace headrace
