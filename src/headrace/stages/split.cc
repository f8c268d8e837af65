// split: one of two parts of the samples. The parts depend on the data and the stage's seed alone:
// not on the epoch, the pass, the job's seed or the lanes. Users hold out validation sets with it,
// so the rules here must never change.
#include <algorithm>
#include <cmath>

#include "headrace/pipeline/cursors.h"
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

// Neither part is empty if that can be helped.
uint64_t SecondLength(const v1::Stage::Split& split, uint64_t length) {
  if (length < 2) return 0;
  const double share = std::round(split.fraction() * static_cast<double>(length));
  return std::clamp<uint64_t>(static_cast<uint64_t>(share), 1, length - 1);
}

Status CheckSplit(const v1::Stage& stage) {
  const double fraction = stage.split().fraction();
  if (fraction > 0 && fraction < 1) return {};
  return InvalidArgument("the fraction must be between 0 and 1, not ", fraction);
}

StatusOr<uint64_t> PartLength(const v1::Stage& stage, uint64_t length) {
  const uint64_t second = SecondLength(stage.split(), length);
  return stage.split().second() ? second : length - second;
}

// With random access and a fixed order, each part is a range of one permutation.
Place FindInPart(const PlannedStage& planned, Place place, uint64_t /*seed*/, uint64_t /*epoch*/) {
  const v1::Stage::Split& split = planned.stage.split();
  const uint64_t length = planned.input_length;
  const uint64_t first = split.second() ? 0 : SecondLength(split, length);
  return {Permute(first + place.index, length, MixKey(split.seed(), length)), place.pass};
}

// In a lane, each sample's identity decides.
class PartCursor final : public StageCursor {
 public:
  PartCursor(CursorPtr input, const v1::Stage::Split& split)
      : StageCursor(std::move(input)), split_(split) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    return ReadInto(count, out, context);
  }
  // The rows of a small part would keep many times their size alive, in their blocks.
  bool HasRows() const override {
    return input().HasRows() &&
           (split_.second() ? split_.fraction() : 1 - split_.fraction()) > 0.25;
  }
  Status ReadRows(size_t count, RowRefs& out, const Context& context) override {
    return ReadInto(count, out, context);
  }

 private:
  template <typename Items>
  Status ReadInto(size_t count, Items& out, const Context& context) {
    for (Items items; count > 0; items.clear()) {
      HR_RETURN_IF_ERROR(context.Check());
      HR_RETURN_IF_ERROR(ReadFrom(input(), count, items, context));
      if (items.empty()) break;
      for (auto& item : items) {
        // The new identity keeps a later split with the same seed independent of this one.
        item.identity = MixKey(split_.seed(), item.identity);
        if ((Random(item.identity).Uniform() < split_.fraction()) != split_.second()) continue;
        out.push_back(std::move(item));
        --count;
      }
    }
    return {};
  }

  const v1::Stage::Split& split_;
};

StatusOr<CursorFactory> MakePart(CursorFactory input, StageSetup& setup) {
  return WrapCursor<PartCursor>(std::move(input), setup.stage.split());
}

const bool kSplitRegistered = RegisterStage(
    v1::Stage::kSplit, {
                           .name = "split",
                           .check = CheckSplit,
                           .effect = [](const v1::Stage&) -> Effect { return effect::Partition{}; },
                           .random_access = RandomAccess{PartLength, FindInPart},
                           .cursor = MakePart,
                       });

}  // namespace
}  // namespace headrace
