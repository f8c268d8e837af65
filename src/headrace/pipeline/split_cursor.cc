#include "headrace/pipeline/split_cursor.h"

#include <deque>

namespace headrace {
namespace {

constexpr size_t kInterleavedMax = 16;
constexpr uint64_t kDealStage = UINT64_MAX;

class SplitCursor final : public Cursor {
 public:
  SplitCursor(const Splits& splits, const Deal& deal, uint32_t lane, uint64_t pass)
      : splits_(splits),
        deal_(deal),
        pass_(pass),
        first_place_((lane + deal.lanes - pass % deal.lanes) % deal.lanes) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    const size_t goal = out.size() + count;
    while (out.size() < goal) {
      while (open_.size() < Width() && Exists(started_)) open_.push_back({.turn = started_++});
      if (open_.empty()) break;
      OpenSplit split = std::move(open_.front());
      open_.pop_front();
      if (!split.reader) {
        HR_ASSIGN_OR_RETURN(
            split.reader, splits_.Open(SplitAt(split.turn, context), split.offset, pass_, context));
      }
      const size_t before = out.size();
      const size_t asked = deal_.shuffled ? 1 : goal - before;
      HR_RETURN_IF_ERROR(split.reader->Read(asked, out, context));
      split.offset += asked;
      if (out.size() == before + asked) open_.push_back(std::move(split));
    }
    return {};
  }

  void Save(Position& position) const override {
    position.insert(position.end(), {started_, open_.size()});
    for (const OpenSplit& split : open_)
      position.insert(position.end(), {split.turn, split.offset});
  }

  Status Restore(PositionReader& position, const Context&) override {
    started_ = position.Next();
    for (uint64_t left = position.Next(); left > 0; --left) {
      open_.push_back({.turn = position.Next(), .offset = position.Next()});
      if (open_.size() > Width() || !Exists(open_.back().turn)) {
        return InvalidArgument("the position does not fit the pipeline's splits");
      }
    }
    return {};
  }

 private:
  struct OpenSplit {
    uint64_t turn = 0;  // Counts this lane's splits.
    uint64_t offset = 0;
    std::unique_ptr<SplitReader> reader;  // Null until it is read.
  };

  size_t Width() const { return deal_.shuffled ? kInterleavedMax : 1; }

  bool Exists(uint64_t turn) const {
    return first_place_ < deal_.splits && turn <= (deal_.splits - 1 - first_place_) / deal_.lanes;
  }

  uint64_t SplitAt(uint64_t turn, const Context& context) const {
    const uint64_t place = first_place_ + turn * deal_.lanes;
    return deal_.shuffled ? Permute(place, deal_.splits, context.Key(pass_, kDealStage)) : place;
  }

  const Splits& splits_;
  Deal deal_;
  uint64_t pass_;
  uint64_t first_place_;
  uint64_t started_ = 0;
  std::deque<OpenSplit> open_;  // The front is read next.
};

}  // namespace

CursorFactory ReadSplits(std::shared_ptr<const Splits> splits, const Deal& deal) {
  return [splits = std::move(splits), deal](uint32_t lane, uint64_t pass) {
    return std::make_unique<SplitCursor>(*splits, deal, lane, pass);
  };
}

}  // namespace headrace
