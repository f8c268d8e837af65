// shuffle: a permutation of the whole input where that has random access, and else of one window of
// samples after another.
#include "headrace/pipeline/cursors.h"
#include "headrace/pipeline/plan.h"

namespace headrace {
namespace {

class ShuffleCursor final : public StageCursor {
 public:
  ShuffleCursor(CursorPtr input, Window window, uint64_t stage)
      : StageCursor(std::move(input)), limits_(window), stage_(stage) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    for (; count > 0; --count) {
      if (taken_ == window_.size()) HR_RETURN_IF_ERROR(Fill(context));
      if (window_.empty()) break;
      out.push_back(std::move(window_[taken_++]));
    }
    return {};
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
    for (; taken_ < taken; ++taken_) window_[taken_] = {};
    return {};
  }

 private:
  Status Fill(const Context& context) {
    before_window_.clear();
    input().Save(before_window_);
    window_.clear();
    taken_ = 0;
    uint64_t bytes = 0;
    while (const uint64_t count = limits_.Room(window_.size(), bytes)) {
      const size_t before = window_.size();
      HR_RETURN_IF_ERROR(input().Read(count, window_, context));
      if (window_.size() < before + count) break;
      for (size_t i = before; i < window_.size(); ++i) bytes += window_[i].value.ByteSize();
    }
    digest_ = Digest(window_);
    Random random(context.Key(digest_, stage_));
    for (size_t i = window_.size(); i > 1; --i) std::swap(window_[i - 1], window_[random.Below(i)]);
    return {};
  }

  Window limits_;
  uint64_t stage_;
  Position before_window_;
  Samples window_;
  uint64_t digest_ = 0;
  uint64_t taken_ = 0;
};

StatusOr<CursorFactory> MakeShuffle(CursorFactory input, StageSetup& setup) {
  return WrapCursor<ShuffleCursor>(std::move(input), Window::From(setup.stage.shuffle()), setup.id);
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
