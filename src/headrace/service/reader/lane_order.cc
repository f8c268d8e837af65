#include "headrace/service/reader/lane_order.h"

#include <algorithm>

namespace headrace::service {

LaneOrder::LaneOrder(const v1::Bookmark& start, const Plan& plan,
                     std::span<const LaneFollower> followers)
    : followers_(followers),
      turn_size_(std::max(1U, plan.round_size)),
      obeys_marks_(!plan.is_v1),
      lanes_(followers.size()),
      period_(start.period()),
      after_last_turn_(start.next_lane()) {
  for (uint32_t lane = 0; lane < lanes_.size(); ++lane) {
    lanes_[lane].next = followers_[lane].log().base();
    if (!followers_[lane].end()) active_.insert(active_.end(), lane);
  }
  live_lanes_ = active_.size();
  for (uint32_t lane : active_) {
    SetExhausted(lanes_[lane], followers_[lane].log().At(lanes_[lane].next - 1).exhausted);
  }
  StartAt(after_last_turn_);
}

void LaneOrder::StartAt(uint32_t lane) {
  next_ = active_.lower_bound(lane);
  if (next_ == active_.end()) next_ = active_.begin();
}

void LaneOrder::Deactivate() {
  in_turn_ = 0;
  next_ = active_.erase(next_);
  if (next_ == active_.end()) next_ = active_.begin();
}

LaneOrder::State LaneOrder::Seek() {
  while (live_lanes_ > 0 && !has_run_out_) {
    if (active_.empty()) {
      auto earliest = held_.extract(held_.begin());
      period_ = earliest.key();
      active_ = std::move(earliest.mapped());
      turns_while_held_ = 0;
      StartAt(after_last_turn_);
    }
    const uint32_t lane = *next_;
    const LaneFollower& follower = followers_[lane];
    const uint64_t known = follower.log().known();
    const uint64_t turn_end = lanes_[lane].next + turn_size_ - in_turn_;
    if (known < turn_end && !follower.end()) return State::kWaiting;
    if (known == lanes_[lane].next) {
      if (!follower.end()->ok()) return State::kFailed;
      if (in_turn_ > 0) after_last_turn_ = lane + 1;
      Deactivate();
      --live_lanes_;
      SetExhausted(lanes_[lane], {});
      has_run_out_ = std::ranges::any_of(
          exhausted_in_, [&](const auto& entry) { return entry.second == live_lanes_; });
      ended_lane_ = lane;
      return State::kLaneEnded;
    }
    if (in_turn_ > 0 || !obeys_marks_) return State::kBatch;
    const uint64_t period = follower.log().At(std::min(known, turn_end) - 1).period;
    if (period <= period_) return State::kBatch;
    held_[period].insert(lane);
    Deactivate();
  }
  return State::kOver;
}

BatchRecord LaneOrder::Take() {
  const BatchRecord record = followers_[*next_].log().At(lanes_[*next_].next++);
  if (++in_turn_ == turn_size_) {
    SetExhausted(lanes_[*next_], record.exhausted);
    PassTurn();
  }
  return record;
}

void LaneOrder::EndTurn() {
  if (in_turn_ == 0) return;
  SetExhausted(lanes_[*next_], followers_[*next_].log().At(lanes_[*next_].next - 1).exhausted);
  PassTurn();
}

void LaneOrder::PassTurn() {
  in_turn_ = 0;
  after_last_turn_ = *next_ + 1;
  turns_while_held_ += held_.empty() ? 0 : 1;
  if (++next_ == active_.end()) next_ = active_.begin();
}

void LaneOrder::SetExhausted(Lane& lane, std::string_view exhausted) {
  if (lane.exhausted == exhausted || !obeys_marks_) return;
  for (uint64_t input : BatchRecord::Unpack(lane.exhausted)) --exhausted_in_[input];
  lane.exhausted = exhausted;
  for (uint64_t input : BatchRecord::Unpack(exhausted)) {
    has_run_out_ |= ++exhausted_in_[input] == live_lanes_;
  }
}

// Once some lanes are held back, the others' periods may be about to end too. So each is expected
// to give only as many more turns as it has given since then, beyond an even share. Otherwise the
// last lane of each period would compute whole steps that nobody takes for a long time.
void LaneOrder::Forecast(uint64_t batches,
                         const std::function<void(uint32_t, uint64_t)>& reach) const {
  if (active_.empty()) return;
  const uint64_t turns = DivideUp(batches + in_turn_, uint64_t{turn_size_});
  const uint64_t most = DivideUp(turns, uint64_t{live_lanes_}) + turns_while_held_ / active_.size();
  auto lane = next_;
  for (uint64_t place = 0; place < std::min<uint64_t>(turns, active_.size()); ++place) {
    const uint64_t count = std::min(most, DivideUp(turns - place, uint64_t{active_.size()}));
    reach(*lane, lanes_[*lane].next + count * turn_size_ - (place == 0 ? in_turn_ : 0));
    if (++lane == active_.end()) lane = active_.begin();
  }
  if (turns < live_lanes_) return;
  for (const auto& [period, lanes] : held_) {
    for (uint32_t held : lanes) reach(held, lanes_[held].next + turns / live_lanes_ * turn_size_);
  }
}

}  // namespace headrace::service
