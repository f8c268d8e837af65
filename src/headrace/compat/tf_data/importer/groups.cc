// group_by_window, and so bucket_by_sequence_length.
#include <map>

#include "headrace/compat/tf_data/importer/builders.h"
#include "headrace/compat/tf_data/importer/captured_function.h"
#include "headrace/compat/tf_data/importer/replayable_input.h"

namespace headrace::compat::importer {
namespace {

constexpr size_t kGroupsMax = 1 << 14;

struct Grouping {
  CapturedFunction key;
  CapturedFunction reduce;
  CapturedFunction window_size;
  Scope scope;
};

StatusOr<int64_t> IntegerFrom(const CapturedFunction& function, Values args, const Sample& sample,
                              const Context& context) {
  HR_ASSIGN_OR_RETURN(const Tensor result,
                      function.Scalar(std::move(args), DType::kInt64, sample, context));
  return ops::OneInt(result, "");
}

class GroupCursor final : public Cursor {
 public:
  GroupCursor(CursorPtr input, const Grouping& grouping)
      : input_(std::move(input), kChunk), grouping_(grouping) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    const size_t goal = out.size() + count;
    while (out.size() < goal) {
      if (reduced_) {
        HR_RETURN_IF_ERROR(reduced_->cursor().Read(goal - out.size(), out, context));
        if (out.size() == goal) break;
        reduced_ = nullptr;
        bytes_ -= groups_.extract(reduced_key_).mapped().bytes;
      }
      HR_ASSIGN_OR_RETURN(const std::optional<int64_t> key, NextWindow(context));
      if (!key) break;
      HR_RETURN_IF_ERROR(Reduce(*key, context));
    }
    return {};
  }

  void Save(Position& position) const override {
    position.push_back(groups_.size());
    const Group* oldest = nullptr;
    for (const auto& [key, group] : groups_) {
      position.insert(position.end(), {static_cast<uint64_t>(key), group.first});
      if (!oldest || group.first < oldest->first) oldest = &group;
    }
    input_.Save(oldest ? oldest->mark.get() : nullptr, position);
    position.push_back(reduced_ ? 1 : 0);
    if (!reduced_) return;
    position.push_back(reduced_key_);
    reduced_->cursor().Save(position);
  }

  Status Restore(PositionReader& position, const Context& context) override {
    const uint64_t count = position.Next();
    if (count > kGroupsMax) return PositionMismatch();
    std::map<int64_t, uint64_t> firsts;
    for (uint64_t i = 0; i < count; ++i) {
      const auto key = static_cast<int64_t>(position.Next());
      firsts[key] = position.Next();
    }
    HR_RETURN_IF_ERROR(input_.Restore(position, context, [&](ReplayableInput::Item item) -> Status {
      HR_ASSIGN_OR_RETURN(const int64_t key, KeyOf(item.sample, context));
      const auto first = firsts.find(key);
      if (first == firsts.end() || item.number < first->second) return {};
      return Add(key, std::move(item), context).status();
    }));
    if (groups_.size() != count) return PositionMismatch();
    if (position.Next() == 0) return {};
    const auto key = static_cast<int64_t>(position.Next());
    if (!groups_.contains(key)) return PositionMismatch();
    HR_RETURN_IF_ERROR(Reduce(key, context));
    return reduced_->cursor().Restore(position, context);
  }

 private:
  struct Group {
    uint64_t first = 0;  // The number of its first sample, which comes at or after the mark.
    std::shared_ptr<const ReplayableInput::Mark> mark;
    uint64_t size = 0;  // The number of samples that fills it.
    Samples samples;
    uint64_t bytes = 0;
  };

  StatusOr<int64_t> KeyOf(const Sample& sample, const Context& context) const {
    return IntegerFrom(grouping_.key, ArgumentsOf(sample.value), sample, context);
  }

  // Reads until a group is full, and returns its key. After the input's end, returns the smallest
  // key that is left.
  StatusOr<std::optional<int64_t>> NextWindow(const Context& context) {
    while (true) {
      HR_ASSIGN_OR_RETURN(std::optional<ReplayableInput::Item> item, input_.Next(context));
      if (!item) return groups_.empty() ? std::nullopt : std::optional(groups_.begin()->first);
      HR_ASSIGN_OR_RETURN(const int64_t key, KeyOf(item->sample, context));
      HR_ASSIGN_OR_RETURN(const bool is_full, Add(key, *std::move(item), context));
      if (is_full) return key;
    }
  }

  // True if that fills the group.
  StatusOr<bool> Add(int64_t key, ReplayableInput::Item item, const Context& context) {
    Group& group = groups_[key];
    if (group.samples.empty()) {
      const CapturedFunction& function = grouping_.window_size;
      HR_ASSIGN_OR_RETURN(const int64_t size,
                          IntegerFrom(function, {ScalarOf(key)}, item.sample, context));
      if (size <= 0) {
        return function.Annotate(InvalidArgument("a window's size must be positive"), item.sample);
      }
      group = {item.number, std::move(item.mark), static_cast<uint64_t>(size)};
    }
    const size_t bytes = item.sample.value.ByteSize();
    group.bytes += bytes;
    bytes_ += bytes;
    if (groups_.size() > kGroupsMax || bytes_ > kHeldBytesMax) {
      return Error(StatusCode::kResourceExhausted, "GroupByWindowDataset: at most ", kGroupsMax,
                   " windows of ", kHeldBytesMax, " bytes in all may wait to be filled");
    }
    group.samples.push_back(std::move(item.sample));
    return group.samples.size() == group.size;
  }

  // Calls reduce_func. The group stays in groups_ until the result has been read, for Save.
  Status Reduce(int64_t key, const Context& context) {
    const DatasetPtr window = WindowOf(std::move(groups_.at(key).samples));
    const Sample& first = window->window[0];
    HR_ASSIGN_OR_RETURN(
        DatasetPtr reduced,
        grouping_.reduce.MakeDataset({ScalarOf(key), ops::Value(window)}, first, context));
    HR_ASSIGN_OR_RETURN(reduced_, DatasetIterator::Start(std::move(reduced),
                                                         InnerScope(grouping_.scope, first.key)));
    reduced_key_ = key;
    return {};
  }

  ReplayableInput input_;
  const Grouping& grouping_;
  std::map<int64_t, Group> groups_;
  uint64_t bytes_ = 0;
  std::unique_ptr<DatasetIterator> reduced_;
  int64_t reduced_key_ = 0;
};

}  // namespace

StatusOr<BuiltDataset> BuildGroups(const Dataset& dataset, Inputs& inputs, const Scope& scope) {
  const Grouping grouping{{dataset, 0, scope}, {dataset, 1, scope}, {dataset, 2, scope}, scope};
  return BuiltDataset{WrapCursor<GroupCursor>(std::move(inputs[0].open), grouping),
                      inputs[0].cardinality == kInfinite ? kInfinite : kUnknown};
}

}  // namespace headrace::compat::importer
