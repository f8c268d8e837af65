#include "headrace/pipeline/split_cursor.h"

#include <algorithm>
#include <deque>
#include <numeric>

namespace headrace {
namespace {

constexpr uint64_t kSplitOrderStage = UINT64_MAX;

// Each place has the length of this split, in every epoch. It is a random one, so that no pattern
// in the data can give a lane only one kind of sample.
uint64_t ModelOfPlace(uint64_t place, uint64_t splits) {
  return Permute(place, splits, kSplitOrderStage);
}

// Shuffles splits of several lengths without changing the length of any share.
class EqualShares {
 public:
  EqualShares(std::span<const uint64_t> lengths, uint32_t lanes)
      : lengths_(lengths.begin(), lengths.end()), by_length_(lengths.size()), lanes_(lanes) {
    std::iota(by_length_.begin(), by_length_.end(), 0);
    std::ranges::stable_sort(by_length_, {}, [&](uint64_t split) { return lengths_[split]; });
  }

  uint64_t SplitAt(uint64_t place, uint64_t key) const {
    const uint64_t share = place % lanes_;
    const uint64_t turns = (lengths_.size() - 1 - share) / lanes_ + 1;
    const uint64_t turn = Permute(place / lanes_, turns, MixKey(key, share));
    const uint64_t model = ModelOfPlace(share + turn * lanes_, lengths_.size());
    const auto equal = std::ranges::equal_range(by_length_, lengths_[model], {},
                                                [&](uint64_t split) { return lengths_[split]; });
    const uint64_t rank = std::ranges::lower_bound(equal, model) - equal.begin();
    const uint64_t other = Permute(rank, equal.size(), MixKey(key, lanes_, lengths_[model]));
    return equal[static_cast<ptrdiff_t>(other)];
  }

 private:
  std::vector<uint64_t> lengths_;
  std::vector<uint64_t> by_length_;  // The splits.
  uint32_t lanes_;
};

class SplitCursor final : public Cursor {
 public:
  SplitCursor(const Splits& splits, const SplitAssignment& assignment, const EqualShares* shares,
              uint32_t lane, uint64_t pass)
      : splits_(splits),
        assignment_(assignment),
        shares_(shares),
        pass_(pass),
        first_place_(ShareOfLane(lane, assignment.rotates ? pass : 0, assignment.lanes)) {}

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
    const size_t width = Width();
    bool has_more = true;
    while (out.size() < goal) {
      while (open_.size() < width && has_more) {
        HR_ASSIGN_OR_RETURN(const std::optional<Place> place, PlaceAt(started_, context));
        has_more = place.has_value();
        if (place) open_.push_back({started_++, Open(*place, context)});
      }
      if (open_.empty()) break;
      const size_t before = out.size();
      const size_t asked = assignment_.shuffled && open_.size() > 1 ? 1 : goal - before;
      HR_RETURN_IF_ERROR(ReadFrom(*open_.front().cursor, asked, out, context));
      if (out.size() == before + asked) open_.push_back(std::move(open_.front()));
      open_.pop_front();
    }
    return {};
  }

  void Mark(LaneMarks& marks) const override {
    if (assignment_.marks == SplitAssignment::Marks::kNone) return;
    if (assignment_.marks == SplitAssignment::Marks::kPeriods) {
      if (!open_.empty()) open_.back().cursor->Mark(marks);
      if (open_.empty() && started_ > 0) marks.period = UINT32_MAX;  // It has ended.
      return;
    }
    const uint64_t turns = Turns();
    auto unread = static_cast<double>(turns - std::min(turns, started_));
    for (const OpenSplit& split : open_) {
      marks.unread = 0;
      split.cursor->Mark(marks);
      unread += marks.unread;
    }
    marks.unread =
        unread * assignment_.smallest / static_cast<double>(std::max<uint64_t>(turns, 1));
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
    if (!assignment_.on_demand) return assignment_.interleaved;
    // The first lane to start must leave splits for the others.
    return std::clamp<uint64_t>(assignment_.splits / assignment_.lanes, 1, kInterleavedMax);
  }

  // How many splits the lane has, unless it gets them on demand.
  uint64_t Turns() const {
    if (first_place_ >= assignment_.splits) return 0;
    return (assignment_.splits - 1 - first_place_) / assignment_.lanes + 1;
  }

  // None if the lane has fewer splits.
  StatusOr<std::optional<Place>> PlaceAt(uint64_t turn, const Context& context) const {
    if (assignment_.on_demand) {
      HR_ASSIGN_OR_RETURN(const auto number, context.granted->At(turn, context.stop));
      if (!number || assignment_.splits == 0) return std::nullopt;
      return Place{*number % assignment_.splits, InnerPass(pass_, *number / assignment_.splits)};
    }
    if (turn >= Turns()) return std::nullopt;
    return Place{first_place_ + turn * assignment_.lanes, pass_};
  }

  // `place` counts the splits in the order in which they are assigned.
  CursorPtr Open(const Place& place, const Context& context) const {
    if (!assignment_.shuffled) return splits_.Open(place.index, place.pass);
    const uint64_t key = context.Key(place.pass, kSplitOrderStage);
    const uint64_t split = shares_ ? shares_->SplitAt(place.index, key)
                                   : Permute(place.index, assignment_.splits, key);
    return splits_.Open(split, place.pass);
  }

  const Splits& splits_;
  SplitAssignment assignment_;  // Its `lengths` are not used.
  const EqualShares* shares_;   // Null if any order will do.
  uint64_t pass_;
  uint64_t first_place_;
  uint64_t started_ = 0;
  std::deque<OpenSplit> open_;  // The front is read next.
};

}  // namespace

CursorFactory ReadSplits(std::shared_ptr<const Splits> splits, const SplitAssignment& assignment) {
  std::shared_ptr<const EqualShares> shares;
  const std::span<const uint64_t> lengths = assignment.lengths;
  if (assignment.shuffled && assignment.lanes > 1 &&
      std::ranges::adjacent_find(lengths, std::not_equal_to()) != lengths.end()) {
    shares = std::make_shared<EqualShares>(lengths, assignment.lanes);
  }
  return [splits = std::move(splits), assignment, shares](uint32_t lane, uint64_t pass) {
    return std::make_unique<SplitCursor>(*splits, assignment, shares.get(), lane, pass);
  };
}

std::vector<uint64_t> LengthsOfShares(std::span<const uint64_t> lengths, uint32_t lanes,
                                      bool shuffled) {
  std::vector<uint64_t> shares(lanes);
  for (uint64_t place = 0; place < lengths.size(); ++place) {
    shares[place % lanes] += lengths[shuffled ? ModelOfPlace(place, lengths.size()) : place];
  }
  return shares;
}

}  // namespace headrace
