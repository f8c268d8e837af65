// The ops that make a dataset of each element, and read some of those in turn.
#include <algorithm>
#include <map>

#include "headrace/compat/tf_data/importer/bound.h"
#include "headrace/compat/tf_data/importer/builders.h"
#include "headrace/compat/tf_data/importer/elements.h"
#include "headrace/compat/tf_data/importer/replayer.h"

namespace headrace::compat::importer {
namespace {

constexpr int64_t kCycleMax = 1024;
// TensorFlow would take its machine's cores, but all workers must agree on the order.
constexpr int64_t kAutotunedCycle = 8;
constexpr int64_t kAutotune = -1;

struct Weave {
  std::function<StatusOr<DatasetPtr>(const Sample&, const Context&)> make;
  Scope scope;
  uint64_t cycle = 1;
  uint64_t block = UINT64_MAX;
  bool keeps_origin = false;  // Whether the inner samples are parts of the outer one.
};

class InterleaveCursor final : public Cursor {
 public:
  InterleaveCursor(CursorPtr input, const Weave& weave)
      : input_(std::move(input), Window()), weave_(weave), slots_(weave.cycle) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    const size_t goal = out.size() + count;
    while (out.size() < goal && (open_ > 0 || !input_.ended())) {
      Slot& slot = slots_[turn_];
      if (slot.running) {
        HR_RETURN_IF_ERROR(ReadBlock(slot, goal - out.size(), out, context));
      } else if (input_.ended()) {
        Advance();
      } else {
        HR_ASSIGN_OR_RETURN(std::optional<Replayer::Item> item, input_.Next(context));
        const Status opened = item ? Open(slot, *item, context) : Status();
        HR_RETURN_IF_ERROR(weave_.scope.keeps_faults ? context.Check() : opened);
        NoteIgnored(opened, weave_.scope);
      }
    }
    return {};
  }

  void Save(Position& position) const override {
    position.insert(position.end(), {turn_, in_block_});
    const Slot* oldest = nullptr;
    for (const Slot& slot : slots_) {
      position.push_back(slot.running ? slot.number + 1 : 0);
      if (slot.running && (!oldest || slot.number < oldest->number)) oldest = &slot;
    }
    input_.Save(oldest ? oldest->mark.get() : nullptr, position);
    for (const Slot& slot : slots_) {
      if (slot.running) slot.running->cursor().Save(position);
    }
  }

  Status Restore(PositionReader& position, const Context& context) override {
    turn_ = position.Next();
    in_block_ = position.Next();
    if (turn_ >= slots_.size() || in_block_ >= weave_.block) return PositionMisfit();
    std::map<uint64_t, Slot*> wanted;
    for (Slot& slot : slots_) {
      if (const uint64_t word = position.Next()) wanted[word - 1] = &slot;
    }
    HR_RETURN_IF_ERROR(input_.Restore(position, context, [&](const Replayer::Item& item) {
      const auto found = wanted.find(item.number);
      return found == wanted.end() ? Status() : Open(*found->second, item, context);
    }));
    if (open_ != wanted.size()) return PositionMisfit();
    for (const Slot& slot : slots_) {
      if (slot.running) HR_RETURN_IF_ERROR(slot.running->cursor().Restore(position, context));
    }
    return {};
  }

 private:
  struct Slot {
    std::unique_ptr<Running> running;  // Null: the slot is free.
    uint64_t number = 0;
    std::shared_ptr<const Replayer::Mark> mark;
    Origin origin;
  };

  Status Open(Slot& slot, const Replayer::Item& item, const Context& context) {
    HR_ASSIGN_OR_RETURN(DatasetPtr inner, weave_.make(item.sample, context));
    HR_ASSIGN_OR_RETURN(
        auto running, Running::Start(std::move(inner), InnerScope(weave_.scope, item.sample.key)));
    slot = {std::move(running), item.number, item.mark, item.sample.origin};
    ++open_;
    return {};
  }

  Status ReadBlock(Slot& slot, uint64_t count, Samples& out, const Context& context) {
    const size_t before = out.size();
    count = std::min(count, weave_.block - in_block_);
    HR_RETURN_IF_ERROR(slot.running->cursor().Read(count, out, context));
    for (size_t i = before; weave_.keeps_origin && i < out.size(); ++i) out[i].origin = slot.origin;
    in_block_ += count;
    if (out.size() < before + count) {
      slot = {};
      --open_;
    }
    if (!slot.running || in_block_ == weave_.block) Advance();
    return {};
  }

  void Advance() {
    turn_ = (turn_ + 1) % slots_.size();
    in_block_ = 0;
  }

  Replayer input_;
  const Weave& weave_;
  std::vector<Slot> slots_;
  size_t open_ = 0;
  uint64_t turn_ = 0;
  uint64_t in_block_ = 0;
};

Built Woven(Built input, Weave weave) {
  return {[input = std::move(input.open), weave = std::move(weave)](uint32_t lane, uint64_t pass) {
    return std::make_unique<InterleaveCursor>(input(lane, pass), weave);
  }};
}

Weave WeaveOf(const Dataset& dataset, const Scope& scope) {
  return {[function = Bound(dataset, 0, scope)](const Sample& sample, const Context& context) {
            return function.MakeDataset(ArgumentsOf(sample.value), sample, context);
          },
          scope};
}

}  // namespace

StatusOr<Built> BuildFlatMap(const Dataset& dataset, Inputs& inputs, const Scope& scope) {
  return Woven(std::move(inputs[0]), WeaveOf(dataset, scope));
}

StatusOr<Built> BuildInterleave(const Dataset& dataset, Inputs& inputs, const Scope& scope) {
  const int64_t cycle = dataset.Int(0) == kAutotune ? kAutotunedCycle : dataset.Int(0);
  const int64_t block = dataset.Int(1);
  if (cycle <= 0 || cycle > kCycleMax) {
    return InvalidArgument("cycle_length must be from 1 to ", kCycleMax, ", not ", cycle);
  }
  if (block <= 0) return InvalidArgument("block_length must be positive, not ", block);
  Weave weave = WeaveOf(dataset, scope);
  weave.cycle = cycle;
  weave.block = block;
  weave.scope.copies *= cycle;
  return Woven(std::move(inputs[0]), std::move(weave));
}

StatusOr<Built> BuildUnbatch(const Dataset& dataset, Inputs& inputs, const Scope& scope) {
  const auto slice = [&dataset, &describer = scope.part->runtime](const Sample& sample,
                                                                  const Context&) {
    StatusOr<DatasetPtr> rows = SlicesOf(sample);
    if (!rows.ok()) rows = describer.Blame(rows.status(), dataset.step->node.op, sample);
    return rows;
  };
  const bool is_endless = inputs[0].cardinality == kInfinite;
  Built built = Woven(std::move(inputs[0]), {.make = slice, .scope = scope, .keeps_origin = true});
  if (is_endless) built.cardinality = kInfinite;
  return built;
}

}  // namespace headrace::compat::importer
