// interleave(), flat_map() and unbatch(): each makes a dataset from every element of its input.
#include <algorithm>
#include <map>

#include "headrace/compat/tf_data/importer/builders.h"
#include "headrace/compat/tf_data/importer/captured_function.h"
#include "headrace/compat/tf_data/importer/replayable_input.h"

namespace headrace::compat::importer {
namespace {

constexpr int64_t kCycleMax = 1024;
// TensorFlow would use the number of cores, but every worker must produce the same order.
constexpr int64_t kAutotunedCycle = 8;
constexpr int64_t kAutotune = -1;

struct Interleaving {
  std::function<StatusOr<DatasetPtr>(const Sample&, const Context&)> make;
  Scope scope;
  uint64_t cycle = 1;
  uint64_t block = UINT64_MAX;
  bool keeps_origin = false;  // Whether errors name the outer sample, as for unbatch().
};

class InterleaveCursor final : public Cursor {
 public:
  InterleaveCursor(CursorPtr input, const Interleaving& settings)
      : input_(std::move(input), Window()), settings_(settings), slots_(settings.cycle) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    const size_t goal = out.size() + count;
    while (out.size() < goal && (open_ > 0 || !input_.ended())) {
      Slot& slot = slots_[turn_];
      if (slot.iterator) {
        HR_RETURN_IF_ERROR(ReadBlock(slot, goal - out.size(), out, context));
      } else if (input_.ended()) {
        Advance();
      } else {
        HR_ASSIGN_OR_RETURN(std::optional<ReplayableInput::Item> item, input_.Next(context));
        const Status opened = item ? Open(slot, *item, context) : Status();
        HR_RETURN_IF_ERROR(settings_.scope.keeps_faults ? context.Check() : opened);
        LogIgnored(opened, settings_.scope);
      }
    }
    return {};
  }

  void Save(Position& position) const override {
    position.insert(position.end(), {turn_, in_block_});
    const Slot* oldest = nullptr;
    for (const Slot& slot : slots_) {
      position.push_back(slot.iterator ? slot.number + 1 : 0);
      if (slot.iterator && (!oldest || slot.number < oldest->number)) oldest = &slot;
    }
    input_.Save(oldest ? oldest->mark.get() : nullptr, position);
    for (const Slot& slot : slots_) {
      if (slot.iterator) slot.iterator->cursor().Save(position);
    }
  }

  Status Restore(PositionReader& position, const Context& context) override {
    turn_ = position.Next();
    in_block_ = position.Next();
    if (turn_ >= slots_.size() || in_block_ >= settings_.block) return PositionMismatch();
    std::map<uint64_t, Slot*> wanted;
    for (Slot& slot : slots_) {
      if (const uint64_t word = position.Next()) wanted[word - 1] = &slot;
    }
    HR_RETURN_IF_ERROR(input_.Restore(position, context, [&](const ReplayableInput::Item& item) {
      const auto found = wanted.find(item.number);
      return found == wanted.end() ? Status() : Open(*found->second, item, context);
    }));
    if (open_ != wanted.size()) return PositionMismatch();
    for (const Slot& slot : slots_) {
      if (slot.iterator) HR_RETURN_IF_ERROR(slot.iterator->cursor().Restore(position, context));
    }
    return {};
  }

 private:
  struct Slot {
    std::unique_ptr<DatasetIterator> iterator;  // Null: the slot is free.
    uint64_t number = 0;
    std::shared_ptr<const ReplayableInput::Mark> mark;
    Origin origin;
  };

  Status Open(Slot& slot, const ReplayableInput::Item& item, const Context& context) {
    HR_ASSIGN_OR_RETURN(DatasetPtr inner, settings_.make(item.sample, context));
    HR_ASSIGN_OR_RETURN(
        auto iterator,
        DatasetIterator::Start(std::move(inner), InnerScope(settings_.scope, item.sample.key)));
    slot = {std::move(iterator), item.number, item.mark, item.sample.origin};
    ++open_;
    return {};
  }

  Status ReadBlock(Slot& slot, uint64_t count, Samples& out, const Context& context) {
    const size_t before = out.size();
    count = std::min(count, settings_.block - in_block_);
    HR_RETURN_IF_ERROR(slot.iterator->cursor().Read(count, out, context));
    for (size_t i = before; settings_.keeps_origin && i < out.size(); ++i)
      out[i].origin = slot.origin;
    in_block_ += count;
    if (out.size() < before + count) {
      slot = {};
      --open_;
    }
    if (!slot.iterator || in_block_ == settings_.block) Advance();
    return {};
  }

  void Advance() {
    turn_ = (turn_ + 1) % slots_.size();
    in_block_ = 0;
  }

  ReplayableInput input_;
  const Interleaving& settings_;
  std::vector<Slot> slots_;
  size_t open_ = 0;
  uint64_t turn_ = 0;
  uint64_t in_block_ = 0;
};

BuiltDataset Interleaved(BuiltDataset input, Interleaving settings) {
  return {WrapCursor<InterleaveCursor>(std::move(input.open), std::move(settings))};
}

Interleaving InterleavingOf(const Dataset& dataset, const Scope& scope) {
  return {[function = CapturedFunction(dataset, 0, scope)](const Sample& sample,
                                                           const Context& context) {
            return function.MakeDataset(ArgumentsOf(sample.value), sample, context);
          },
          scope};
}

}  // namespace

StatusOr<BuiltDataset> BuildFlatMap(const Dataset& dataset, Inputs& inputs, const Scope& scope) {
  return Interleaved(std::move(inputs[0]), InterleavingOf(dataset, scope));
}

StatusOr<BuiltDataset> BuildInterleave(const Dataset& dataset, Inputs& inputs, const Scope& scope) {
  const int64_t cycle = dataset.Int(0) == kAutotune ? kAutotunedCycle : dataset.Int(0);
  const int64_t block = dataset.Int(1);
  if (cycle <= 0 || cycle > kCycleMax) {
    return InvalidArgument("cycle_length must be from 1 to ", kCycleMax, ", not ", cycle);
  }
  if (block <= 0) return InvalidArgument("block_length must be positive, not ", block);
  Interleaving settings = InterleavingOf(dataset, scope);
  settings.cycle = cycle;
  settings.block = block;
  settings.scope.copies *= cycle;
  return Interleaved(std::move(inputs[0]), std::move(settings));
}

StatusOr<BuiltDataset> BuildUnbatch(const Dataset& dataset, Inputs& inputs, const Scope& scope) {
  const auto slice = [&dataset, &describer = scope.part->runtime](const Sample& sample,
                                                                  const Context&) {
    StatusOr<DatasetPtr> rows = SlicesOf(sample);
    if (!rows.ok()) rows = describer.Annotate(rows.status(), dataset.node().op, sample);
    return rows;
  };
  const bool is_endless = inputs[0].cardinality == kInfinite;
  BuiltDataset built =
      Interleaved(std::move(inputs[0]), {.make = slice, .scope = scope, .keeps_origin = true});
  if (is_endless) built.cardinality = kInfinite;
  return built;
}

}  // namespace headrace::compat::importer
