// shuffle: a permutation of the whole input where that has random access, and else of one window of
// samples after another.
#include <numeric>

#include "headrace/pipeline/column_block.h"
#include "headrace/pipeline/cursors.h"
#include "headrace/pipeline/plan.h"
#include "headrace/pipeline/window_reader.h"

namespace headrace {
namespace {

size_t BytesInWindow(const Sample& sample) { return sample.value.ByteSize(); }
size_t BytesInWindow(const RowRef& row) { return row.block->values->ByteSizeAt(row.number); }

// `Items` is Samples or RowRefs. Both give the same windows, in the same order.
template <typename Items>
class ShuffleCursor final : public StageCursor {
 public:
  ShuffleCursor(CursorPtr input, Window window, uint64_t stage, const Describer& describer,
                bool follows_source)
      : StageCursor(std::move(input)),
        reader_(this->input(), window),
        stage_(stage),
        describer_(describer),
        follows_source_(follows_source) {}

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

  void Mark(LaneMarks& marks) const override {
    taken_ == window_.size() ? input().Mark(marks) : reader_.marks().MarkAfter(taken_, marks);
  }

  void Save(Position& position) const override {
    if (taken_ == window_.size()) return reader_.SaveClosed(position);
    reader_.SaveOpen({.taken = taken_, .digest = digest_, .length = shuffled_}, position);
  }

  Status Restore(PositionReader& position, const Context& context) override {
    HR_ASSIGN_OR_RETURN(const WindowReader::Progress saved, reader_.Restore(position, context));
    if (saved.taken == 0) return {};
    HR_RETURN_IF_ERROR(Fill(context, saved));
    if (saved.digest != digest_ || saved.taken > window_.size()) return WindowDiffers("shuffle");
    for (; taken_ < saved.taken; ++taken_) window_[order_[taken_]] = {};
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

  // A window that is read again is shuffled as it was, even if its samples have other sizes now.
  // Any that it holds beyond its former length follow in the input's order.
  Status Fill(const Context& context, const WindowReader::Progress& saved = {}) {
    reader_.Open(std::max(saved.length, saved.taken));
    window_.clear();
    taken_ = 0;
    Context reading = context;
    while (const uint64_t count = reader_.Room()) {
      const size_t before = window_.size();
      if (follows_source_) reading.window = before == 0 ? WindowRead::kFirst : WindowRead::kLater;
      HR_RETURN_IF_ERROR(ReadFrom(input(), count, window_, reading));
      uint64_t bytes = 0;
      for (size_t i = before; i < window_.size(); ++i) bytes += BytesInWindow(window_[i]);
      reader_.Add(window_.size() - before, bytes);
      if (window_.size() < before + count) break;
    }
    shuffled_ = saved.length > 0 ? std::min(saved.length, window_.size()) : window_.size();
    digest_ = Digest(std::span(window_).first(shuffled_));
    Random random(context.Key(digest_, stage_));
    order_.resize(window_.size());
    std::iota(order_.begin(), order_.end(), 0);
    for (size_t i = shuffled_; i > 1; --i) std::swap(order_[i - 1], order_[random.Below(i)]);
    return {};
  }

  WindowReader reader_;
  uint64_t stage_;
  const Describer& describer_;
  bool follows_source_;
  Items window_;  // In the input's order.
  std::vector<size_t> order_;
  uint64_t shuffled_ = 0;  // How many of the window's samples are.
  uint64_t digest_ = 0;    // Of those.
  uint64_t taken_ = 0;
};

StatusOr<CursorFactory> MakeShuffle(CursorFactory input, StageSetup& setup) {
  return [input = std::move(input), window = Window::From(setup.stage.shuffle()), id = setup.id,
          follows_source = setup.follows_source,
          &describer = setup.describer](uint32_t lane, uint64_t pass) -> CursorPtr {
    CursorPtr cursor = input(lane, pass);
    if (cursor->HasRows()) {
      return std::make_unique<ShuffleCursor<RowRefs>>(std::move(cursor), window, id, describer,
                                                      follows_source);
    }
    return std::make_unique<ShuffleCursor<Samples>>(std::move(cursor), window, id, describer,
                                                    follows_source);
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
