#include "headrace/pipeline/order.h"

#include <algorithm>

#include "headrace/pipeline/value_digest.h"

namespace headrace {
namespace {

bool Gathers(const PlannedStage& planned) {
  return !planned.Is<effect::OneToOne, effect::Filter>() &&
         !planned.kind->random_access.get()->find;
}

bool Picks(const PlannedStage& planned) { return !planned.Is<effect::OneToOne, effect::Filter>(); }

// Of all that decides which sample an index of the source is.
uint64_t DigestOfSource(const Plan& plan, const v1::Source& source) {
  uint64_t digest = Fold(source.length(), WeightsOfMix(source.mix()).SerializeAsString());
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    const v1::Source& inner = InputsOf(source)[static_cast<int>(i)].pipeline().source();
    digest = MixKey(digest, DigestOfSource(plan.inputs[i], inner));
  }
  return digest;
}

// Moves the last picks into the order, as far as they are a repeat and takes after that.
void ExtractPasses(OrderShape& shape, uint64_t& length) {
  v1::Order& order = shape.whole;
  order.set_limit(kEndless);
  order.set_passes(1);
  for (; !shape.picks.empty() && !shape.repeats; shape.picks.pop_back()) {
    const PlannedStage& last = shape.picks.back();
    if (const auto* slice = last.As<effect::Slice>(); slice && slice->skip == 0) {
      order.set_limit(std::min(order.limit(), slice->take));
    } else if (const auto* repeat = last.As<effect::Repeat>()) {
      order.set_passes(repeat->passes);
      shape.repeats = true;
    } else {
      return;
    }
    length = last.input_length;
  }
}

// `gather` is the last stage that makes each sample of several, if there is one.
void FindObstacle(OrderShape& shape, bool is_mix, const PlannedStage* gather) {
  shape.copies = 1;
  bool has_repeat = false;
  for (const PlannedStage& pick : shape.picks) {
    const auto* repeat = pick.As<effect::Repeat>();
    shape.is_shuffled |= pick.Is<effect::Shuffle>();
    if (!is_mix && repeat && repeat->passes != kEndless && !std::exchange(has_repeat, true)) {
      shape.copies = repeat->passes;
    } else if (is_mix || !pick.Is<effect::Shuffle>()) {
      shape.obstacle = pick.kind->name;
    }
  }
  if (gather) shape.obstacle = gather->kind->name;
}

}  // namespace

v1::Source::Mix WeightsOfMix(const v1::Source::Mix& mix) {
  v1::Source::Mix weights;
  weights.set_stops_at_first(mix.stops_at_first());
  *weights.mutable_changes_at() = mix.changes_at();
  for (int i = 0; i < mix.inputs_size(); ++i) {
    auto& input = *weights.add_inputs();
    input.set_name(InputName(mix, i));
    input.set_weight(mix.inputs(i).weight());
    *input.mutable_later_weights() = mix.inputs(i).later_weights();
  }
  return weights;
}

OrderShape ExtractOrder(Plan& plan, const v1::Source& source, size_t& end) {
  PlannedStages& stages = plan.indexed_stages;
  uint64_t length = end < stages.size() ? stages[end].input_length : plan.length;
  size_t first = end;
  while (first > 0 && !Gathers(stages[first - 1])) --first;
  OrderShape shape;
  const auto stop = stages.begin() + static_cast<ptrdiff_t>(end);
  const auto picks = std::stable_partition(stages.begin() + static_cast<ptrdiff_t>(first), stop,
                                           std::not_fn(Picks));
  shape.picks.assign(picks, stop);
  stages.erase(picks, stop);
  end -= shape.picks.size();
  ExtractPasses(shape, length);
  FindObstacle(shape, plan.mix_order != nullptr, first > 0 ? &stages[first - 1] : nullptr);

  uint64_t outline = shape.whole.passes();
  for (const PlannedStage& pick : shape.picks) outline = MixKey(outline, pick.id);
  v1::Order::Pass& pass = *shape.whole.mutable_later();
  pass.set_length(length);
  if (plan.mix_order && shape.obstacle.empty()) {
    *pass.mutable_mix() = WeightsOfMix(source.mix());
    for (int i = 0; i < source.mix().inputs_size(); ++i) {
      Plan& input = plan.inputs[i];
      size_t all = input.indexed_stages.size();
      OrderShape& inner = shape.inputs.emplace_back(
          ExtractOrder(input, source.mix().inputs(i).pipeline().source(), all));
      inner.key = InputKey(source.mix(), i);
      inner.whole.set_name(InputName(source.mix(), i));
      *pass.add_inputs() = inner.whole;
      input.length = kEndless;
    }
    plan.mix_order = std::make_shared<MixOrder>(MixOrder::InTurn(plan.inputs.size()));
  } else {
    v1::Order::Level& level = *pass.add_levels();
    level.set_source_length(shape.picks.empty() ? length : shape.picks[0].input_length);
    level.set_length(length);
    if (!shape.obstacle.empty() || !plan.inputs.empty()) {
      shape.copies = 0;
      outline = MixKey(outline, DigestOfSource(plan, source));
    }
  }
  shape.whole.set_outline(outline);
  return shape;
}

StatusOr<MixOrder> OrderOfMix(const v1::Order::Pass& pass) {
  v1::Source source;
  *source.mutable_mix() = pass.mix();
  if (!CheckMix(source).ok() || pass.inputs_size() != pass.mix().inputs_size()) {
    return CourseMismatch();
  }
  std::vector<uint64_t> lengths;
  for (const v1::Order& input : pass.inputs()) lengths.push_back(OrderLength(input));
  return MixOrder::Make(pass.mix(), lengths);
}

uint64_t OrderLength(const v1::Order& order) {
  const uint64_t passes = order.passes() - std::min(order.passes(), order.next_pass());
  __uint128_t length = __uint128_t{order.later().length()} * passes;
  for (const v1::Order::Pass& pass : order.begun()) length += pass.length();
  return std::min(order.limit(), length > kLengthMax ? kEndless : static_cast<uint64_t>(length));
}

}  // namespace headrace
