#include "headrace/pipeline/course.h"

#include <algorithm>

#include "headrace/pipeline/course_lanes.h"
#include "headrace/pipeline/lane_count.h"
#include "headrace/pipeline/value_digest.h"

namespace headrace {
namespace {

// The order of an indexed plan ends where Bookmark.taken counts, or else at a last batch stage
// whose batches only slices count. A repeat after a resizable batch stage moves before it, since
// passes of several lengths do not divide into batches alike.
size_t PlaceOrder(Plan& plan) {
  PlannedStages& stages = plan.indexed_stages;
  if (!plan.indexed()) return stages.size();
  auto last = stages.end();
  while (last != stages.begin() && !last[-1].Is<effect::Batch>()) --last;
  if (last == stages.begin()) return stages.size();
  const auto batch = last - 1;
  const auto repeat =
      std::find_if(last, stages.end(), std::mem_fn(&PlannedStage::Is<effect::Repeat>));
  if (plan.resizable.id != 0 && repeat != stages.end()) {
    const uint64_t samples = batch->input_length;
    const StatusOr<uint64_t> repeated =
        repeat->kind->random_access.get()->length(repeat->stage, samples);
    repeat->input_length = samples;
    batch->input_length = repeated.value_or(kEndless);
    std::rotate(batch, repeat, repeat + 1);
    return last - stages.begin();
  }
  const bool only_slices = std::all_of(
      last, stages.end(), std::mem_fn(&PlannedStage::Is<effect::OneToOne, effect::Slice>));
  return only_slices ? batch - stages.begin() : stages.size();
}

// Of the stages from `first` on, whose input now has `length` samples.
Status UpdateLengths(Plan& plan, size_t first, uint64_t length) {
  for (PlannedStage& planned : std::span(plan.indexed_stages).subspan(first)) {
    planned.input_length = length;
    if (planned.id == plan.resizable.id) plan.resizable.input_length = length;
    HR_ASSIGN_OR_RETURN(length, planned.kind->random_access.get()->length(planned.stage, length));
  }
  plan.length = length;
  plan.outputs = length == kEndless ? std::nullopt : std::optional(length);
  return {};
}

Status CheckPhase(const v1::Phase& phase, const Plan& plan, bool has_order) {
  const auto fits = [&](const auto& counts) {
    return counts.empty() || std::cmp_equal(counts.size(), plan.lanes);
  };
  const bool has_data = has_order
                            ? phase.has_order() && (plan.indexed() || phase.split_length() > 0)
                            : phase.first_split() <= plan.splits &&
                                  phase.splits() <= plan.splits - phase.first_split();
  return has_data && fits(phase.begins()) && fits(phase.ends()) ? Status() : CourseMismatch();
}

void DescribeLaneMix(v1::Course::Part& part, const Plan& plan, const v1::Source::Mix& mix) {
  part.set_kind(v1::Course::Part::MIX);
  *part.mutable_phases(0)->mutable_mix() = WeightsOfMix(mix);
  uint64_t digest = Fold(0, part.phases(0).mix().SerializeAsString());
  for (int i = 0; i < mix.inputs_size(); ++i) {
    Plan inner = plan.inputs[i];
    v1::Course::Part& input = *part.add_inputs() =
        PlainCourse(inner, mix.inputs(i).pipeline().source()).part;
    input.set_name(InputName(mix, i));
    input.set_key(InputKey(mix, i));
    digest = MixKey(digest, input.digest());
  }
  part.set_digest(digest);
}

// If only maps or a pack length have changed, the plan stays as it is.
StatusOr<PlannedCourse> FollowPart(Plan& plan, const v1::Source& source,
                                   const v1::Course::Part& part, uint64_t changes) {
  Plan extracted = plan;
  PlannedCourse planned = PlainCourse(extracted, source);
  if (part.kind() != planned.part.kind() || part.digest() != planned.part.digest() ||
      part.phases().empty() || part.start() > kLengthMax) {
    return CourseMismatch();
  }
  planned.changes = changes;
  planned.part = part;
  if (part.kind() == v1::Course::Part::MIX) {
    if (std::cmp_not_equal(part.inputs_size(), plan.inputs.size())) return CourseMismatch();
    for (const v1::Phase& phase : part.phases()) {
      v1::Source weights;
      *weights.mutable_mix() = phase.mix();
      HR_RETURN_IF_ERROR(CheckMix(weights));
    }
    for (int i = 0; i < part.inputs_size(); ++i) {
      Plan& input = plan.inputs[i];
      if (part.inputs(i).lanes() == 0 || part.inputs(i).lanes() > input.lanes)
        return CourseMismatch();
      input.lanes = part.inputs(i).lanes();
      HR_ASSIGN_OR_RETURN(
          PlannedCourse inner,
          FollowPart(input, source.mix().inputs(i).pipeline().source(), part.inputs(i), changes));
      input.course = std::make_shared<PlannedCourse>(std::move(inner));
    }
    return planned;
  }
  if (part.phases().rbegin()->id() == 0) return PlannedCourse{.changes = changes};
  plan = std::move(extracted);
  plan.outputs.reset();
  for (const v1::Phase& phase : part.phases()) {
    HR_RETURN_IF_ERROR(CheckPhase(phase, plan, planned.shape.has_value()));
  }
  if (!plan.indexed()) return planned;
  const uint64_t rest = OrderLength(part.phases(0).order());
  HR_RETURN_IF_ERROR(
      UpdateLengths(plan, planned.order_place, rest == kEndless ? rest : part.start() + rest));
  return planned;
}

}  // namespace

bool CountsSourceSamples(const Plan& plan, const v1::Source& source) {
  return !plan.indexed() && !plan.is_v1 && !plan.on_demand && !KindOf(source).value()->is_foreign;
}

bool RunsInLanes(const Plan& plan, const v1::Source& source) {
  return HasAccess(source, Access::kInputs) && !plan.mix_order;
}

bool FollowsSource(const Plan& plan, size_t stage) {
  return std::ranges::all_of(
      std::span(plan.lane_stages).first(stage),
      &PlannedStage::Is<effect::OneToOne, effect::Filter, effect::Partition>);
}

PlannedCourse PlainCourse(Plan& plan, const v1::Source& source) {
  PlannedCourse course{.has_split_lengths = plan.outputs.has_value()};
  course.part.set_lanes(plan.lanes);
  course.part.set_repeats(CountRepeats(plan));
  course.part.set_rotates(!plan.is_input || CountRepeats(plan) > 0);
  course.part.set_skip_rules(plan.skip_rules.size());
  v1::Phase& phase = *course.part.add_phases();
  phase.set_last_pass(kEndless);
  if (RunsInLanes(plan, source)) {
    DescribeLaneMix(course.part, plan, source.mix());
    return course;
  }
  if (IsSequential(source) && !plan.mix_order) {
    course.part.set_kind(v1::Course::Part::SPLITS);
    phase.set_splits(plan.splits);
    course.part.set_digest(MixKey(0, plan.splits));
    return course;
  }
  course.order_place = PlaceOrder(plan);
  course.shape = ExtractOrder(plan, source, course.order_place);
  *phase.mutable_order() = course.shape->whole;
  phase.set_split_length(plan.split_length);
  course.part.set_digest(Fold(0, phase.order().SerializeAsString()));
  return course;
}

uint64_t SamplesTaken(uint64_t taken, const Plan& plan, size_t order_place) {
  __uint128_t count = taken;
  for (size_t i = plan.indexed_stages.size(); plan.resizable.id == 0 && i-- > order_place;) {
    const PlannedStage& planned = plan.indexed_stages[i];
    if (const auto* slice = planned.As<effect::Slice>()) count += slice->skip;
    if (const auto* batch = planned.As<effect::Batch>()) count *= batch->size;
  }
  return static_cast<uint64_t>(std::min<__uint128_t>(count, kLengthMax));
}

IndexSet TakenOfOrder(uint64_t samples, const v1::Course::Part& part) {
  const uint64_t count = samples - std::min(samples, part.start());
  return IndexSet({{0, std::min(count, OrderLength(part.phases(0).order()))}});
}

Status FollowCourse(Plan& plan, const v1::Source& source, const std::string& course) {
  v1::Course message;
  if (!message.ParseFromString(course)) return CourseMismatch();
  PlannedCourse planned{.changes = message.changes()};
  if (message.has_root()) {
    if (plan.is_v1 || plan.on_demand) return CourseMismatch();
    HR_ASSIGN_OR_RETURN(planned, FollowPart(plan, source, message.root(), message.changes()));
  }
  for (const auto& each : message.documents()) planned.begun_documents[each.key()] = each.tokens();
  plan.course = std::make_shared<PlannedCourse>(std::move(planned));
  return {};
}

std::string CourseOf(Plan plan, const v1::Source& source, const v1::Division& division) {
  if (!division.course().empty()) return division.course();
  v1::Course course;
  if (!plan.is_v1) *course.mutable_root() = PlainCourse(plan, source).part;
  return course.SerializeAsString();
}

}  // namespace headrace
