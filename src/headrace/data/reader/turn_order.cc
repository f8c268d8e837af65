#include "headrace/data/reader/turn_order.h"

#include <algorithm>

namespace headrace::data {
namespace {

// Batches that are skipped are asked for this many a lane at a time.
constexpr uint64_t kSkipStride = 64;

}  // namespace

TurnOrder::TurnOrder(uint64_t epoch, const Plan& plan, const Share& share)
    : epoch_(epoch),
      share_(share),
      skip_left_(plan.skip),
      take_left_(plan.take),
      lanes_(plan.lanes),
      live_lanes_(plan.lanes) {}

Status TurnOrder::OnProgress(const v1::Progress& progress) {
  LaneFacts& lane = lanes_[progress.lane().lane()];
  // A report that leaves a gap answers a request from before a restart.
  if (progress.first() > lane.known()) return {};
  uint64_t count = progress.first();
  for (const v1::Position& after : progress.positions()) {
    if (++count > lane.known()) {
      if (lane.end && lane.end->ok()) return ReplayDiffers(progress.lane().lane(), count - 1);
      if (lane.end) return {};
      lane.positions.push_back(ToPosition(after));
    } else if (count >= lane.base && lane.positions[count - lane.base] != ToPosition(after)) {
      return ReplayDiffers(progress.lane().lane(), count - 1);
    }
  }
  if (!progress.ended()) return {};
  if (count < lane.known() && !progress.has_fault()) {
    return ReplayDiffers(progress.lane().lane(), count);
  }
  if (!lane.end) lane.end = FromFault(progress.fault());
  return {};
}

void TurnOrder::Fail(uint32_t lane, const Status& status) { lanes_[lane].end = status; }

std::optional<Slot> TurnOrder::NextStep() {
  while (step_.size() < share_.world_size && take_left_ > 0 && live_lanes_ > 0) {
    LaneFacts& lane = lanes_[next_lane_];
    if (lane.taken < lane.known()) {
      if (skip_left_ > 0) {
        --skip_left_;
        lane.floor = lane.taken + 1;
      } else {
        step_.push_back({next_lane_, lane.taken});
        if (take_left_ != kEndless) --take_left_;
      }
      ++lane.taken;
    } else if (!lane.end) {
      return std::nullopt;
    } else if (!lane.end->ok()) {
      finished_ = true;
      return Slot{.epoch = epoch_, .lane = next_lane_, .result = *lane.end};
    } else if (!std::exchange(lane.passed, true)) {
      --live_lanes_;
    }
    next_lane_ = (next_lane_ + 1) % lanes_.size();
  }

  Slot slot{.epoch = epoch_};
  if (const std::optional<uint32_t> pick = share_.Pick(step_.size())) {
    slot.lane = step_[*pick].lane;
    slot.index = step_[*pick].index;
    slot.padding = *pick != share_.rank;
  } else {
    slot.ends_epoch = finished_ = true;
  }
  for (const Turn& turn : step_) lanes_[turn.lane].floor = turn.index + 1;
  step_.clear();
  return slot;
}

uint64_t TurnOrder::Reach(uint32_t lane, uint64_t steps) const {
  if (steps == 0 || finished_ || live_lanes_ == 0) return lanes_[lane].taken;
  const uint64_t turns = std::min(skip_left_, kSkipStride * live_lanes_) +
                         std::min(take_left_, steps * share_.world_size - step_.size());
  return lanes_[lane].taken + DivideUp(turns, live_lanes_);
}

const Position& TurnOrder::Rebase(uint32_t lane, uint64_t index) {
  LaneFacts& facts = lanes_[lane];
  for (; facts.base < index; ++facts.base) facts.positions.pop_front();
  return facts.positions.front();
}

}  // namespace headrace::data
