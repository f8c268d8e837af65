// shuffle: a permutation of the whole input where that has random access, and else of one window of
// samples after another.
#include <numeric>

#include "headrace/pipeline/column_block.h"
#include "headrace/pipeline/cursors.h"
#include "headrace/pipeline/plan.h"

namespace headrace {
namespace {

size_t BytesInWindow(const Sample& sample) { return sample.value.ByteSize(); }
size_t BytesInWindow(const RowRef& row) { return row.block->values->ByteSizeAt(row.number); }

// `Items` is Samples or RowRefs. Both give the same windows, in the same order.
template <typename Items>
class ShuffleCursor final : public StageCursor {
 public:
  ShuffleCursor(CursorPtr input, Window window, uint64_t stage, const Describer& describer)
      : StageCursor(std::move(input)), limits_(window), stage_(stage), describer_(describer) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    if constexpr (kHasRows) {
      return ReadAsSamples(*this, count, describer_, out, context);
    } else {
      return Take(count, out, context);
    }
  }
  bool HasRows() const override { return kHasRows; }
  Status ReadRows(size_t count, RowRefs& out, const Context& context) override {
    if constexpr (kHasRows) return Take(count, out, context);
    return NoRows();
  }

  // The samples taken from the window, its digest, and the input's position before it.
  void Save(Position& position) const override {
    if (taken_ == window_.size()) {
      position.insert(position.end(), {0, 0});
      return input().Save(position);
    }
    position.insert(position.end(), {taken_, digest_});
    position.insert(position.end(), before_window_.begin(), before_window_.end());
  }

  Status Restore(PositionReader& position, const Context& context) override {
    const uint64_t taken = position.Next();
    const uint64_t digest = position.Next();
    HR_RETURN_IF_ERROR(input().Restore(position, context));
    if (taken == 0) return {};
    HR_RETURN_IF_ERROR(Fill(context));
    if (digest != digest_ || taken > window_.size()) {
      return WindowDiffers("shuffle");
    }
    for (; taken_ < taken; ++taken_) window_[order_[taken_]] = {};
    return {};
  }

 private:
  static constexpr bool kHasRows = std::is_same_v<Items, RowRefs>;

  Status Take(size_t count, Items& out, const Context& context) {
    for (; count > 0; --count) {
      if (taken_ == window_.size()) HR_RETURN_IF_ERROR(Fill(context));
      if (window_.empty()) break;
      out.push_back(std::move(window_[order_[taken_++]]));
    }
    return {};
  }

  Status Fill(const Context& context) {
    before_window_.clear();
    input().Save(before_window_);
    window_.clear();
    taken_ = 0;
    uint64_t bytes = 0;
    while (const uint64_t count = limits_.Room(window_.size(), bytes)) {
      const size_t before = window_.size();
      HR_RETURN_IF_ERROR(ReadFrom(input(), count, window_, context));
      if (window_.size() < before + count) break;
      for (size_t i = before; i < window_.size(); ++i) bytes += BytesInWindow(window_[i]);
    }
    digest_ = Digest(window_);
    Random random(context.Key(digest_, stage_));
    order_.resize(window_.size());
    std::iota(order_.begin(), order_.end(), 0);
    for (size_t i = order_.size(); i > 1; --i) std::swap(order_[i - 1], order_[random.Below(i)]);
    return {};
  }

  Window limits_;
  uint64_t stage_;
  const Describer& describer_;
  Position before_window_;
  Items window_;  // In the input's order.
  std::vector<size_t> order_;
  uint64_t digest_ = 0;
  uint64_t taken_ = 0;
};

StatusOr<CursorFactory> MakeShuffle(CursorFactory input, StageSetup& setup) {
  return [input = std::move(input), window = Window::From(setup.stage.shuffle()), id = setup.id,
          &describer = setup.describer](uint32_t lane, uint64_t pass) -> CursorPtr {
    CursorPtr cursor = input(lane, pass);
    if (cursor->HasRows()) {
      return std::make_unique<ShuffleCursor<RowRefs>>(std::move(cursor), window, id, describer);
    }
    return std::make_unique<ShuffleCursor<Samples>>(std::move(cursor), window, id, describer);
  };
}

const bool kShuffleRegistered = RegisterStage(
    v1::Stage::kShuffle,
    {
        .name = "shuffle",
        .check = [](const v1::Stage& stage) { return Window::From(stage.shuffle()).Check(); },
        .effect = [](const v1::Stage& stage) -> Effect {
          return effect::Shuffle{stage.shuffle().window_samples()};
        },
        .random_access = RandomAccess{SameLength, FindShuffled},
        .cursor = MakeShuffle,
    });

}  // namespace
}  // namespace headrace
