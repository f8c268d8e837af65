#include "headrace/data/reader/turn_order.h"

#include <algorithm>

namespace headrace::data {
namespace {

// Batches that are skipped are asked for this many a lane at a time.
constexpr uint64_t kSkipStride = 64;

}  // namespace

TurnOrder::TurnOrder(const v1::Bookmark& start, const Plan& plan, const Share& share)
    : epoch_(start.epoch()),
      share_(share),
      in_rounds_(plan.round_size > 0),
      turn_size_(std::max(1U, plan.round_size)),
      skip_(plan.skip),
      end_(plan.take == kEndless ? kEndless : plan.skip + plan.take),
      next_lane_(start.next_lane()),
      turns_(start.turns()) {
  for (uint32_t number = 0; number < plan.lanes; ++number) {
    const v1::Bookmark::Lane& saved = start.lanes().empty() ? v1::Bookmark::Lane::default_instance()
                                                            : start.lanes(static_cast<int>(number));
    v1::LaneRef ref;
    ref.set_epoch(epoch_);
    ref.set_lane(number);
    ref.set_variant(start.variant());
    LaneLog log(saved.index(), ToPosition(saved.position()));
    if (saved.ended()) log.End({});
    lanes_.push_back({{ref, log}, saved.index(), saved.index(), saved.ended()});
    live_lanes_ += saved.ended() ? 0 : 1;
  }
}

bool TurnOrder::Gather() {
  while (step_.size() < share_.world_size && take_left() > 0 && live_lanes_ > 0) {
    Lane& lane = lanes_[next_lane_];
    const LaneLog& log = lane.track.log();
    const bool has_batch = lane.taken < log.known();
    if (!has_batch && !(log.end() && log.end()->ok())) return false;
    if (!lane.passed && !std::exchange(lane.moved, true)) moved_.push_back(next_lane_);
    if (has_batch) {
      if (skip_left() > 0) {
        lane.floor = lane.taken + 1;
      } else {
        step_.push_back({next_lane_, lane.taken});
      }
      ++lane.taken;
      ++turns_;
      if (++in_turn_ < turn_size_) continue;
    } else if (!std::exchange(lane.passed, true)) {
      --live_lanes_;
    }
    in_turn_ = 0;
    next_lane_ = (next_lane_ + 1) % lanes_.size();
    if (in_rounds_ && !step_.empty()) break;
  }
  return true;
}

std::optional<Slot> TurnOrder::NextStep() {
  while (Gather()) {
    const std::vector<Turn> step = std::exchange(step_, {});
    for (const Turn& turn : step) lanes_[turn.lane].floor = turn.index + 1;
    if (const std::optional<uint32_t> pick = share_.Pick(step.size())) {
      return Slot{.epoch = epoch_,
                  .index = step[*pick].index,
                  .lane = step[*pick].lane,
                  .padding = *pick != share_.rank,
                  .stride = TakeStride()};
    }
    // A lane's last round may be short and dropped while other lanes go on.
    if (in_rounds_ && !step.empty()) continue;
    finished_ = true;
    return Slot{.epoch = epoch_, .ends_epoch = true};
  }
  const std::optional<Status>& error = track(next_lane_).log().end();
  if (!error) return std::nullopt;
  finished_ = true;
  return Slot{.epoch = epoch_, .lane = next_lane_, .result = *error};
}

Stride TurnOrder::TakeStride() {
  Stride stride{.next_lane = next_lane_, .turns = turns_};
  for (uint32_t number : moved_) {
    Lane& lane = lanes_[number];
    lane.moved = false;
    stride.moves.push_back({number, lane.taken, lane.track.log().Before(lane.taken), lane.passed});
  }
  moved_.clear();
  return stride;
}

LaneTrack::Interest TurnOrder::InterestIn(uint32_t lane, uint64_t steps) const {
  return {lanes_[lane].floor, Reach(lane, std::min<uint64_t>(steps, 1)), Reach(lane, steps)};
}

uint64_t TurnOrder::Reach(uint32_t lane, uint64_t steps) const {
  const uint64_t taken = lanes_[lane].taken;
  if (steps == 0 || finished_ || live_lanes_ == 0) return taken;
  const uint64_t batches = std::min(skip_left(), kSkipStride * live_lanes_) +
                           std::min(take_left(), steps * share_.world_size - step_.size());
  const uint64_t turns = DivideUp(batches, uint64_t{live_lanes_} * turn_size_);
  return std::max(taken, taken + turns * turn_size_ - (lane == next_lane_ ? in_turn_ : 0));
}

}  // namespace headrace::data
