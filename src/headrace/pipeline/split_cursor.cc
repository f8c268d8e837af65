#include "headrace/pipeline/split_cursor.h"

#include <algorithm>
#include <deque>

namespace headrace {
namespace {

constexpr size_t kInterleavedMax = 16;
constexpr uint64_t kSplitOrderStage = UINT64_MAX;

class SplitCursor final : public Cursor {
 public:
  SplitCursor(const Splits& splits, const SplitAssignment& assignment, uint32_t lane, uint64_t pass)
      : splits_(splits),
        assignment_(assignment),
        pass_(pass),
        first_place_((lane + assignment.lanes - pass % assignment.lanes) % assignment.lanes) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    return ReadInto(count, out, context);
  }
  bool HasRows() const override { return splits_.HasRows(); }
  Status ReadRows(size_t count, RowRefs& out, const Context& context) override {
    return ReadInto(count, out, context);
  }

  template <typename Items>
  Status ReadInto(size_t count, Items& out, const Context& context) {
    const size_t goal = out.size() + count;
    while (out.size() < goal) {
      while (open_.size() < Width()) {
        HR_ASSIGN_OR_RETURN(const std::optional<Place> place, PlaceAt(started_, context));
        if (!place) break;
        open_.push_back({started_++, Open(*place, context)});
      }
      if (open_.empty()) break;
      OpenSplit split = std::move(open_.front());
      open_.pop_front();
      const size_t before = out.size();
      const size_t asked = assignment_.shuffled ? 1 : goal - before;
      HR_RETURN_IF_ERROR(ReadFrom(*split.cursor, asked, out, context));
      if (out.size() == before + asked) open_.push_back(std::move(split));
    }
    return {};
  }

  void Save(Position& position) const override {
    position.insert(position.end(), {started_, open_.size()});
    for (const OpenSplit& split : open_) {
      position.push_back(split.turn);
      split.cursor->Save(position);
    }
  }

  Status Restore(PositionReader& position, const Context& context) override {
    started_ = position.Next();
    for (uint64_t left = position.Next(); left > 0; --left) {
      const uint64_t turn = position.Next();
      HR_ASSIGN_OR_RETURN(const std::optional<Place> place, PlaceAt(turn, context));
      if (open_.size() >= Width() || !place) {
        return InvalidArgument("the position does not fit the pipeline's splits");
      }
      open_.push_back({turn, Open(*place, context)});
      HR_RETURN_IF_ERROR(open_.back().cursor->Restore(position, context));
    }
    return {};
  }

 private:
  struct OpenSplit {
    uint64_t turn = 0;  // Counts this lane's splits.
    CursorPtr cursor;
  };

  size_t Width() const {
    if (!assignment_.shuffled) return 1;
    if (!assignment_.on_demand) return kInterleavedMax;
    // The first lane to start must leave splits for the others.
    return std::clamp<uint64_t>(assignment_.splits / assignment_.lanes, 1, kInterleavedMax);
  }

  // None if the lane has fewer splits.
  StatusOr<std::optional<Place>> PlaceAt(uint64_t turn, const Context& context) const {
    if (assignment_.on_demand) {
      HR_ASSIGN_OR_RETURN(const auto number, context.granted->At(turn, context.stop));
      if (!number || assignment_.splits == 0) return std::nullopt;
      return Place{*number % assignment_.splits, InnerPass(pass_, *number / assignment_.splits)};
    }
    if (first_place_ >= assignment_.splits ||
        turn > (assignment_.splits - 1 - first_place_) / assignment_.lanes) {
      return std::nullopt;
    }
    return Place{first_place_ + turn * assignment_.lanes, pass_};
  }

  // `place` counts the splits in the order in which they are assigned.
  CursorPtr Open(const Place& place, const Context& context) const {
    if (!assignment_.shuffled) return splits_.Open(place.index, place.pass);
    const uint64_t split =
        Permute(place.index, assignment_.splits, context.Key(place.pass, kSplitOrderStage));
    return splits_.Open(split, place.pass);
  }

  const Splits& splits_;
  SplitAssignment assignment_;
  uint64_t pass_;
  uint64_t first_place_;
  uint64_t started_ = 0;
  std::deque<OpenSplit> open_;  // The front is read next.
};

}  // namespace

CursorFactory ReadSplits(std::shared_ptr<const Splits> splits, const SplitAssignment& assignment) {
  return [splits = std::move(splits), assignment](uint32_t lane, uint64_t pass) {
    return std::make_unique<SplitCursor>(*splits, assignment, lane, pass);
  };
}

}  // namespace headrace
