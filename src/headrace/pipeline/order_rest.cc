// What is left of an order. The indices that were taken are pushed down through passes and mixes,
// until each is a sample of a source.
#include <algorithm>
#include <map>

#include "headrace/pipeline/order.h"

namespace headrace {
namespace {

using OrderPass = v1::Order::Pass;

// Lanes that are far apart can have begun many passes of a tiny input.
constexpr int kBegunPassesMax = 1 << 16;

uint64_t Less(uint64_t length, uint64_t count) {
  return length == kEndless ? length : length - std::min(length, count);
}

// The mix's weights for what follows its first `count` samples.
v1::Source::Mix WeightsAfter(const v1::Source::Mix& mix, uint64_t count) {
  v1::Source::Mix after = mix;
  const auto past = static_cast<int>(MixSchedule(mix).PhaseAt(count));
  if (past > 0) {
    after.mutable_changes_at()->erase(after.changes_at().begin(),
                                      after.changes_at().begin() + past);
    for (auto& input : *after.mutable_inputs()) {
      auto& later = *input.mutable_later_weights();
      input.set_weight(later[past - 1]);
      later.erase(later.begin(), later.begin() + past);
    }
  }
  for (uint64_t& at : *after.mutable_changes_at()) at -= count;
  return after;
}

// For each input, its indices among the mix's that are `taken`.
StatusOr<std::vector<IndexSet>> TakenOfInputs(const OrderPass& pass, const IndexSet& taken) {
  HR_ASSIGN_OR_RETURN(const MixOrder order, OrderOfMix(pass));
  if (order.length() != pass.length()) return CourseMismatch();
  std::vector<IndexSet> sets(pass.inputs_size());
  std::vector<uint64_t> counts(sets.size());
  uint64_t end = 0;
  for (const IndexSet::Range& range : taken.ranges()) {
    order.Count(end, range.begin, counts);
    const std::vector<uint64_t> before = counts;
    order.Count(range.begin, end = range.end, counts);
    for (size_t i = 0; i < sets.size(); ++i) sets[i].Append({before[i], counts[i]});
  }
  return sets;
}

StatusOr<v1::Order> RestOfOrder(const v1::Order& order, const IndexSet& taken,
                                const OrderShape* shape);

Status TakeFromMix(OrderPass& pass, const IndexSet& taken, const OrderShape* shape) {
  HR_ASSIGN_OR_RETURN(std::vector<IndexSet> sets, TakenOfInputs(pass, taken));
  std::map<std::string, std::pair<v1::Order, IndexSet>> known;
  for (v1::Order& input : *pass.mutable_dropped()) known[input.name()].first.Swap(&input);
  for (size_t i = 0; v1::Order& input : *pass.mutable_inputs()) {
    auto& [order, set] = known[input.name()];
    order.Swap(&input);
    set = std::move(sets[i++]);
  }
  pass.clear_inputs();
  pass.clear_dropped();
  pass.set_given(pass.given() + taken.size());
  *pass.mutable_mix() = shape ? WeightsAfter(shape->whole.later().mix(), pass.given())
                              : WeightsAfter(pass.mix(), taken.size());
  for (int i = 0; i < pass.mix().inputs_size(); ++i) {
    const OrderShape* inner = shape ? &shape->inputs[i] : nullptr;
    const auto old = known.extract(pass.mix().inputs(i).name());
    if (!old && !inner) return CourseMismatch();
    StatusOr<v1::Order> rest =
        old ? RestOfOrder(old.mapped().first, old.mapped().second, inner) : inner->whole;
    if (!rest.ok()) return WithContext(rest.status(), InputLabel(pass.mix(), i));
    *pass.add_inputs() = *std::move(rest);
  }
  for (const auto& [name, old] : known) {
    HR_ASSIGN_OR_RETURN(*pass.add_dropped(), RestOfOrder(old.first, old.second, nullptr));
  }
  HR_ASSIGN_OR_RETURN(const MixOrder order, OrderOfMix(pass));
  pass.set_length(order.length());
  return {};
}

Status TakeFromSource(OrderPass& pass, const IndexSet& taken) {
  if (pass.levels().empty()) return CourseMismatch();
  v1::Order::Level& level = *pass.mutable_levels()->rbegin();
  HR_ASSIGN_OR_RETURN(const IndexSet before, IndexSet::Decode(level.taken(), level.length()));
  *level.mutable_taken() = before.WithMissing(taken).Encode();
  pass.set_length(Less(pass.length(), taken.size()));
  return {};
}

// The source's new samples join what is left of the pass.
void AddNewSamples(OrderPass& pass, const OrderShape& shape) {
  const uint64_t before = pass.levels().rbegin()->source_length();
  const uint64_t now = shape.whole.later().levels(0).source_length();
  if (now <= before) return;
  pass.set_length(pass.length() + shape.copies * (now - before));
  v1::Order::Level& level = *pass.add_levels();
  level.set_source_length(now);
  level.set_length(pass.length());
}

// Moves the passes that `taken` touches to the begun ones, and returns where each of those
// starts in the order. Passes that are taken whole are left out, unless one is the last.
StatusOr<std::vector<uint64_t>> BeginPasses(v1::Order& order, const IndexSet& taken) {
  std::vector<uint64_t> starts;
  uint64_t start = 0;
  const auto place = [&](uint64_t length) {
    starts.push_back(start);
    start = length > kLengthMax - std::min(start, kLengthMax) ? kEndless : start + length;
  };
  for (const OrderPass& pass : order.begun()) place(pass.length());
  const uint64_t length = order.later().length();
  while (start < taken.end()) {
    if (length == 0 || order.next_pass() >= order.passes()) return CourseMismatch();
    if (order.begun_size() >= kBegunPassesMax) {
      return InvalidArgument("the lanes are more than ", kBegunPassesMax, " passes apart in it");
    }
    const auto range = std::ranges::upper_bound(taken.ranges(), start, {}, &IndexSet::Range::end);
    const uint64_t whole = range->begin > start ? 0 : (range->end - 1 - start) / length;
    start += whole * length;
    OrderPass& pass = *order.add_begun() = order.later();
    pass.set_number(order.next_pass() + whole);
    order.set_next_pass(pass.number() + 1);
    place(length);
  }
  return starts;
}

StatusOr<v1::Order> RestOfOrder(const v1::Order& order, const IndexSet& taken,
                                const OrderShape* shape) {
  if (shape && shape->whole.outline() != order.outline()) {
    if (shape->obstacle.empty()) return InvalidArgument("it would be shuffled in another way");
    return InvalidArgument(shape->obstacle,
                           "() picks its samples by their places, which the change moves");
  }
  v1::Order rest = order;
  HR_ASSIGN_OR_RETURN(const std::vector<uint64_t> starts, BeginPasses(rest, taken));
  google::protobuf::RepeatedPtrField<OrderPass> begun;
  begun.Swap(rest.mutable_begun());
  for (size_t i = 0; OrderPass& pass : begun) {
    const IndexSet own = taken.Slice(starts[i], pass.length());
    const bool is_last = ++i == starts.size();
    if (own.size() == pass.length() && !is_last) continue;
    if (shape && pass.has_mix() == shape->inputs.empty()) return CourseMismatch();
    HR_RETURN_IF_ERROR(pass.has_mix() ? TakeFromMix(pass, own, shape) : TakeFromSource(pass, own));
    if (shape && is_last && !pass.has_mix()) AddNewSamples(pass, *shape);
    *rest.add_begun() = std::move(pass);
  }
  if (shape) *rest.mutable_later() = shape->whole.later();
  rest.set_limit(Less(order.limit(), taken.size()));
  rest.set_given(order.given() + taken.size());
  return rest;
}

// The pass that has the order's sample `index`, which becomes its index in that pass.
StatusOr<OrderPass> PassAt(const v1::Order& order, uint64_t& index) {
  if (index >= OrderLength(order)) return CourseMismatch();
  for (const OrderPass& pass : order.begun()) {
    if (index < pass.length()) return pass;
    index -= pass.length();
  }
  OrderPass pass = order.later();
  pass.set_number(order.next_pass() + index / pass.length());
  index %= pass.length();
  return pass;
}

Status PutBackIntoMix(v1::Order& rest, const OrderPass& old, uint64_t index) {
  HR_ASSIGN_OR_RETURN(const MixOrder order, OrderOfMix(old));
  if (index >= order.length()) return CourseMismatch();
  const MixDraw draw = order.At(index);
  const v1::Order& from = old.inputs(static_cast<int>(draw.input));
  for (OrderPass& pass : *rest.mutable_begun()) {
    for (auto* inputs : {pass.mutable_inputs(), pass.mutable_dropped()}) {
      const auto input = std::ranges::find(*inputs, from.name(), &v1::Order::name);
      if (pass.number() != old.number() || input == inputs->end()) continue;
      HR_RETURN_IF_ERROR(PutBack(*input, from, draw.index));
      HR_ASSIGN_OR_RETURN(const MixOrder longer, OrderOfMix(pass));
      pass.set_length(longer.length());
      return {};
    }
  }
  return {};  // That pass of the mix is over.
}

}  // namespace

Status PutBack(v1::Order& rest, const v1::Order& old, uint64_t index) {
  HR_ASSIGN_OR_RETURN(OrderPass pass, PassAt(old, index));
  if (pass.has_mix()) return PutBackIntoMix(rest, pass, index);
  const uint64_t end = std::min(pass.length(), kLengthMax);
  if (end < pass.length()) return InvalidArgument("pack() is within a document of an endless pass");
  HR_RETURN_IF_ERROR(TakeFromSource(pass, IndexSet({{0, index}, {index + 1, end}})));
  auto& begun = *rest.mutable_begun();
  *begun.Add() = std::move(pass);
  std::rotate(begun.pointer_begin(), begun.pointer_end() - 1, begun.pointer_end());
  if (rest.limit() != kEndless) rest.set_limit(rest.limit() + 1);
  rest.set_given(Less(rest.given(), 1));
  return {};
}

StatusOr<v1::Order> RestOf(const v1::Order& order, const IndexSet& taken, const OrderShape* shape) {
  if (taken.end() > OrderLength(order)) return CourseMismatch();
  return RestOfOrder(order, taken, shape);
}

}  // namespace headrace
