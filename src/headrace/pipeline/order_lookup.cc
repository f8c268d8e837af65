// Finds the samples of an order: first the pass, and then the input or the place in the source.
#include <algorithm>
#include <map>

#include "headrace/pipeline/order.h"

namespace headrace {
namespace {

using LookupPtr = std::shared_ptr<const OrderLookup>;

class SourcePassLookup final : public OrderLookup {
 public:
  static StatusOr<LookupPtr> From(const v1::Order::Pass& pass, const OrderShape& shape) {
    auto lookup = std::make_shared<SourcePassLookup>(shape);
    const uint64_t source_length = shape.whole.later().levels(0).source_length();
    uint64_t left = 0;
    for (const v1::Order::Level& level : pass.levels()) {
      if (level.source_length() > source_length) return CourseMismatch();
      HR_ASSIGN_OR_RETURN(const uint64_t length, lookup->LengthWith(level.source_length(), left));
      HR_ASSIGN_OR_RETURN(IndexSet taken, IndexSet::Decode(level.taken(), length));
      left = length == kEndless ? length : length - taken.size();
      lookup->levels_.push_back({level.source_length(), length, left, std::move(taken)});
    }
    if (pass.levels().empty() || left != pass.length()) return CourseMismatch();
    return lookup;
  }

  explicit SourcePassLookup(const OrderShape& shape)
      : picks_(shape.picks), is_shuffled_(shape.is_shuffled), copies_(shape.copies) {}

  std::optional<Place> Find(Place place, uint64_t seed, uint64_t epoch) const override {
    for (size_t i = levels_.size() - 1; i > 0; --i) {
      const Level& level = levels_[i];
      const Level& before = levels_[i - 1];
      place.index = level.taken.NthMissing(place.index);
      if (is_shuffled_) {
        const uint64_t key = MixKey(seed, epoch, place.pass, level.source_length);
        place.index = Permute(place.index, level.length, key);
      }
      if (place.index < before.left) continue;
      const uint64_t number = place.index - before.left;
      const uint64_t added = level.source_length - before.source_length;
      return Place{before.source_length + number % added,
                   copies_ > 1 ? InnerPass(place.pass, number / added) : place.pass};
    }
    place.index = levels_[0].taken.NthMissing(place.index);
    for (auto pick = picks_.rbegin(); pick != picks_.rend(); ++pick) {
      place = pick->kind->random_access.get()->find(*pick, place, seed, epoch);
    }
    return place;
  }

 private:
  struct Level {
    uint64_t source_length = 0;
    uint64_t length = 0;
    uint64_t left = 0;
    IndexSet taken;
  };

  // Of the next level. The picks are those of the first.
  StatusOr<uint64_t> LengthWith(uint64_t source_length, uint64_t left) {
    if (!levels_.empty()) {
      const uint64_t before = levels_.back().source_length;
      if (source_length <= before || copies_ == 0) return CourseMismatch();
      return left + copies_ * (source_length - before);
    }
    uint64_t length = source_length;
    for (PlannedStage& pick : picks_) {
      pick.input_length = length;
      HR_ASSIGN_OR_RETURN(length, pick.kind->random_access.get()->length(pick.stage, length));
    }
    return length;
  }

  PlannedStages picks_;
  bool is_shuffled_;
  uint64_t copies_;
  std::vector<Level> levels_;
};

// See MixOrder::InTurn for the indices that it gives.
class MixPassLookup final : public OrderLookup {
 public:
  static StatusOr<LookupPtr> From(const v1::Order::Pass& pass, const OrderShape& shape) {
    HR_ASSIGN_OR_RETURN(MixOrder order, OrderOfMix(pass));
    if (order.length() != pass.length()) return CourseMismatch();
    auto lookup = std::make_shared<MixPassLookup>(std::move(order), shape.inputs.size());
    std::map<std::string_view, size_t> numbers;
    for (const OrderShape& input : shape.inputs)
      numbers.emplace(input.whole.name(), numbers.size());
    for (const v1::Order& inner : pass.inputs()) {
      Input& input = lookup->inputs_.emplace_back();
      const auto number = numbers.find(inner.name());
      if (number == numbers.end() || inner.is_omitted()) continue;
      input = {.number = number->second, .key = shape.inputs[number->second].key};
      HR_ASSIGN_OR_RETURN(input.lookup, Make(inner, shape.inputs[input.number]));
    }
    return lookup;
  }

  MixPassLookup(MixOrder order, size_t count) : order_(std::move(order)), count_(count) {}

  std::optional<Place> Find(Place place, uint64_t seed, uint64_t epoch) const override {
    const MixDraw draw = order_.At(place.index);
    const Input& input = inputs_[draw.input];
    if (!input.lookup) return std::nullopt;
    const auto found = input.lookup->Find({draw.index, place.pass}, MixKey(seed, input.key), epoch);
    if (!found || found->index > (kEndless - 1 - input.number) / count_) return std::nullopt;
    return Place{found->index * count_ + input.number, found->pass};
  }

 private:
  struct Input {
    LookupPtr lookup;   // Null if it has been dropped.
    size_t number = 0;  // Among the pipeline's inputs now.
    uint64_t key = 0;
  };

  MixOrder order_;
  size_t count_;  // Of the pipeline's inputs now.
  std::vector<Input> inputs_;
};

class PassesLookup final : public OrderLookup {
 public:
  static StatusOr<LookupPtr> From(const v1::Order& order, const OrderShape& shape) {
    auto lookup = std::make_shared<PassesLookup>();
    lookup->repeats_ = shape.repeats;
    uint64_t start = 0;
    const auto add = [&](const v1::Order::Pass& pass, uint64_t number) -> Status {
      if (pass.length() == 0 || start > kLengthMax) return {};
      HR_ASSIGN_OR_RETURN(LookupPtr inner, shape.inputs.empty()
                                               ? SourcePassLookup::From(pass, shape)
                                               : MixPassLookup::From(pass, shape));
      lookup->passes_.push_back({start, pass.length(), number, std::move(inner)});
      start += std::min(pass.length(), kLengthMax + 1);
      return {};
    };
    for (const auto& pass : order.begun()) HR_RETURN_IF_ERROR(add(pass, pass.number()));
    if (order.next_pass() < order.passes())
      HR_RETURN_IF_ERROR(add(order.later(), order.next_pass()));
    return lookup;
  }

  // Only the last entry stands for more than one pass.
  std::optional<Place> Find(Place place, uint64_t seed, uint64_t epoch) const override {
    const Pass& pass = std::ranges::upper_bound(passes_, place.index, {}, &Pass::start)[-1];
    const uint64_t index = place.index - pass.start;
    if (repeats_) place.pass = InnerPass(place.pass, pass.number + index / pass.length);
    return pass.lookup->Find({index % pass.length, place.pass}, seed, epoch);
  }

 private:
  struct Pass {
    uint64_t start = 0;
    uint64_t length = 0;
    uint64_t number = 0;
    LookupPtr lookup;
  };

  bool repeats_ = false;
  std::vector<Pass> passes_;
};

}  // namespace

StatusOr<LookupPtr> OrderLookup::Make(const v1::Order& order, const OrderShape& shape) {
  if (order.outline() != shape.whole.outline()) return CourseMismatch();
  return PassesLookup::From(order, shape);
}

}  // namespace headrace
