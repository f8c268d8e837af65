// The ops with several inputs.
#include <algorithm>

#include "headrace/compat/tf_data/importer/builders.h"

namespace headrace::compat::importer {
namespace {

using Factories = std::vector<CursorFactory>;

// The base of cursors with several inputs. It opens them all at once, and saves each one's
// position.
class JoinCursor : public Cursor {
 public:
  JoinCursor(const Factories& inputs, uint32_t lane, uint64_t pass) : ended_(inputs.size()) {
    for (const CursorFactory& open : inputs) inputs_.push_back(open(lane, pass));
  }

  void Save(Position& position) const final {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      position.push_back(ended_[i] ? 1 : 0);
      if (!ended_[i]) inputs_[i]->Save(position);
    }
  }

  Status Restore(PositionReader& position, const Context& context) final {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      ended_[i] = position.Next() != 0;
      if (!ended_[i]) HR_RETURN_IF_ERROR(inputs_[i]->Restore(position, context));
    }
    return {};
  }

 protected:
  size_t size() const { return inputs_.size(); }
  bool ended(size_t input) const { return ended_[input]; }
  void End(size_t input) {
    ended_[input] = true;
    inputs_[input] = nullptr;
  }

  Status ReadInput(size_t input, size_t count, Samples& out, const Context& context) {
    if (ended_[input] || count == 0) return {};
    const size_t goal = out.size() + count;
    HR_RETURN_IF_ERROR(inputs_[input]->Read(count, out, context));
    if (out.size() < goal) End(input);
    return {};
  }

 private:
  std::vector<CursorPtr> inputs_;
  std::vector<bool> ended_;
};

class ZipCursor final : public JoinCursor {
 public:
  using JoinCursor::JoinCursor;

  Status Read(size_t count, Samples& out, const Context& context) override {
    const size_t first = out.size();
    HR_RETURN_IF_ERROR(ReadInput(0, count, out, context));
    for (size_t input = 1; input < size(); ++input) {
      Samples more;
      HR_RETURN_IF_ERROR(ReadInput(input, out.size() - first, more, context));
      out.resize(first + more.size());
      for (size_t i = 0; i < more.size(); ++i) Append(more[i], out[first + i]);
    }
    if (out.size() < first + count) End(0);
    return {};
  }

 private:
  static void Append(Sample& more, Sample& row) {
    row.key = MixKey(row.key, more.key);
    // Errors should name the most useful origin: a file, or else a row's name, or else an index.
    if (row.origin.split == 0 && (more.origin.split != 0 || row.origin.input == 0)) {
      row.origin = more.origin;
    }
    row.fault.Update(more.fault);
    if (!row.fault.ok()) return;
    std::ranges::move(more.value.As<Nest>()->items,
                      std::back_inserter(row.value.As<Nest>()->items));
  }
};

class ConcatenateCursor final : public JoinCursor {
 public:
  using JoinCursor::JoinCursor;

  Status Read(size_t count, Samples& out, const Context& context) override {
    const size_t goal = out.size() + count;
    for (size_t input = 0; input < size(); ++input) {
      HR_RETURN_IF_ERROR(ReadInput(input, goal - out.size(), out, context));
    }
    return {};
  }
};

// The first input says which of the others gives the next element.
class ChoiceCursor final : public JoinCursor {
 public:
  ChoiceCursor(const Factories& inputs, uint32_t lane, uint64_t pass, bool stops_at_first)
      : JoinCursor(inputs, lane, pass), stops_at_first_(stops_at_first) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    for (const size_t goal = out.size() + count; out.size() < goal;) {
      Samples choice;
      HR_RETURN_IF_ERROR(ReadInput(0, 1, choice, context));
      if (choice.empty()) break;
      HR_ASSIGN_OR_RETURN(const size_t input, InputNamedBy(choice[0]));
      HR_RETURN_IF_ERROR(ReadInput(input, 1, out, context));
      if (ended(input) && (stops_at_first_ || AllEnded())) End(0);
    }
    return {};
  }

 private:
  StatusOr<size_t> InputNamedBy(const Sample& choice) const {
    const std::vector<Element>& components = Components(choice.value);
    const int64_t index =
        components.size() == 1 ? ops::OneInt(*components[0].As<Tensor>(), "").value_or(-1) : -1;
    if (index >= 0 && static_cast<size_t>(index) < size() - 1) return index + 1;
    return InvalidArgument("DirectedInterleaveDataset: a choice must be an integer from 0 to ",
                           size() - 2);
  }

  bool AllEnded() const {
    for (size_t input = 1; input < size(); ++input) {
      if (!ended(input)) return false;
    }
    return true;
  }

  bool stops_at_first_;
};

template <typename T, typename... Settings>
CursorFactory Join(Inputs& inputs, Settings... settings) {
  Factories factories;
  for (BuiltDataset& input : inputs) factories.push_back(std::move(input.open));
  return [factories = std::move(factories), settings...](uint32_t lane, uint64_t pass) {
    return std::make_unique<T>(factories, lane, pass, settings...);
  };
}

}  // namespace

StatusOr<BuiltDataset> BuildZip(const Dataset& /*dataset*/, Inputs& inputs,
                                const Scope& /*scope*/) {
  int64_t least = kInfinite;
  for (const BuiltDataset& input : inputs) {
    if (input.cardinality == kInfinite) continue;
    least = least == kInfinite ? input.cardinality : std::min(least, input.cardinality);
  }
  return BuiltDataset{Join<ZipCursor>(inputs), least};
}

StatusOr<BuiltDataset> BuildConcatenate(const Dataset& /*dataset*/, Inputs& inputs,
                                        const Scope& /*scope*/) {
  const int64_t first = inputs[0].cardinality;
  const int64_t second = inputs[1].cardinality;
  int64_t sum = 0;
  if (first < 0 || second < 0 || __builtin_add_overflow(first, second, &sum)) {
    sum = first == kInfinite || second == kInfinite ? kInfinite : kUnknown;
  }
  return BuiltDataset{Join<ConcatenateCursor>(inputs), sum};
}

StatusOr<BuiltDataset> BuildChoice(const Dataset& dataset, Inputs& inputs, const Scope& /*scope*/) {
  const bool is_endless = std::ranges::all_of(
      inputs, [](const BuiltDataset& input) { return input.cardinality == kInfinite; });
  return BuiltDataset{Join<ChoiceCursor>(inputs, dataset.Flag("stop_on_empty_dataset")),
                      is_endless ? kInfinite : kUnknown};
}

}  // namespace headrace::compat::importer
