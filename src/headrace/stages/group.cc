// group: how samples travel to a process that saves them. Each output is a tuple of a list of
// consecutive samples, as they are, and their bytes.
#include <algorithm>

#include "headrace/pipeline/cursors.h"
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

constexpr uint64_t kGroupSamplesMax = 1 << 16;

class Group {
 public:
  Status Add(Samples samples, const Describer& describer, const Context& context) {
    for (Sample& sample : samples) {
      if (const auto* host = sample.value.As<Element::Host>()) {
        StatusOr<Element> value = (*host)->MaterializeResult(context.output);
        if (!value.ok()) return describer.Annotate(value.status(), "saving", sample);
        sample.value = *std::move(value);
      }
      if (values_.items.empty()) origin_ = sample.origin;
      key_ = MixKey(key_, sample.key);
      bytes_ += sample.value.ByteSize();
      values_.items.push_back(std::move(sample.value));
    }
    return {};
  }

  uint64_t size() const { return values_.items.size(); }
  uint64_t bytes() const { return bytes_; }

  Sample Finish() && {
    Nest pair{.kind = Nest::Kind::kTuple};
    pair.items.emplace_back(std::move(values_));
    pair.items.emplace_back(static_cast<int64_t>(bytes_));
    return {.value = Element(std::move(pair)), .key = key_, .origin = origin_, .is_batch = true};
  }

 private:
  Nest values_{.kind = Nest::Kind::kList};
  uint64_t bytes_ = 0;
  uint64_t key_ = 0;
  Origin origin_;
};

// Only the number of samples can end these groups.
class IndexedGroups final : public Indexed {
 public:
  IndexedGroups(IndexedPtr input, const StageSetup& setup)
      : input_(std::move(input)),
        size_(setup.stage.group().window_samples()),
        input_length_(setup.input_length),
        describer_(setup.describer) {}

  StatusOr<Samples> Get(std::vector<Place> places, const Context& context) const override {
    Samples groups;
    for (const Place& place : places) {
      const uint64_t first = place.index * size_;
      std::vector<Place> members(std::min(size_, input_length_ - first));
      for (size_t i = 0; i < members.size(); ++i) members[i] = {first + i, place.pass};
      HR_ASSIGN_OR_RETURN(Samples samples, input_->Get(std::move(members), context));
      Group group;
      HR_RETURN_IF_ERROR(group.Add(std::move(samples), describer_, context));
      groups.push_back(std::move(group).Finish());
    }
    return groups;
  }

 private:
  IndexedPtr input_;
  uint64_t size_;
  uint64_t input_length_;
  const Describer& describer_;
};

class GroupCursor final : public StageCursor {
 public:
  GroupCursor(CursorPtr input, const Window& limits, const Describer* describer)
      : StageCursor(std::move(input)), limits_(limits), describer_(*describer) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    for (; count > 0; --count) {
      Group group;
      while (const uint64_t room = limits_.Room(group.size(), group.bytes())) {
        Samples samples;
        HR_RETURN_IF_ERROR(input().Read(room, samples, context));
        const bool has_ended = samples.size() < room;
        HR_RETURN_IF_ERROR(group.Add(std::move(samples), describer_, context));
        if (has_ended) break;
      }
      if (group.size() == 0) break;
      out.push_back(std::move(group).Finish());
    }
    return {};
  }

 private:
  Window limits_;
  const Describer& describer_;
};

Status CheckGroup(const v1::Stage& stage) {
  HR_RETURN_IF_ERROR(CheckRange("window", stage.group().window_samples(), 1, kGroupSamplesMax));
  return Window::From(stage.group()).Check();
}

StatusOr<uint64_t> GroupCount(const v1::Stage& stage, uint64_t length) {
  return length == kEndless ? length : DivideUp(length, stage.group().window_samples());
}

StatusOr<IndexedPtr> MakeIndexedGroups(IndexedPtr input, StageSetup& setup) {
  return std::make_shared<IndexedGroups>(std::move(input), setup);
}

StatusOr<CursorFactory> MakeGroupCursor(CursorFactory input, StageSetup& setup) {
  return WrapCursor<GroupCursor>(std::move(input), Window::From(setup.stage.group()),
                                 &setup.describer);
}

const bool kGroupRegistered = RegisterStage(
    v1::Stage::kGroup,
    {
        .name = "group",
        .check = CheckGroup,
        .effect = [](const v1::Stage&) -> Effect { return effect::Join{}; },
        .random_access = RandomAccess{.length = GroupCount, .gather = MakeIndexedGroups},
        .cursor = MakeGroupCursor,
    });

}  // namespace
}  // namespace headrace
