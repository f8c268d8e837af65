#pragma once

#include <optional>
#include <vector>

#include "headrace/service/reader/lane_follower.h"
#include "headrace/service/reader/spread.h"

namespace headrace::service {

// Merges one epoch's lanes into a stream: a batch, or a round of them, from each in turn, passing
// over those that have ended. A turn is taken only when every earlier one is known to be a batch or
// an end, so all ranks find the same stream without talking to each other. To spread the last
// batches, a step also waits until it is known that the following ones can be spread without it.
class LaneMerger {
 public:
  // `start` fits the plan.
  LaneMerger(const v1::Bookmark& start, const Plan& plan, const RankShare& share);

  LaneFollower& follower(uint32_t lane) { return lanes_[lane].follower; }
  const LaneFollower& follower(uint32_t lane) const { return lanes_[lane].follower; }

  // This rank's next slot, or none until more is known.
  std::optional<PendingBatch> NextStep();
  // Whether NextStep has given the end, or an error.
  bool finished() const { return finished_; }
  // The lane that NextStep waits for.
  uint32_t next_lane() const { return awaited_lane_.value_or(next_lane_); }
  // What `steps` more steps need of the lane, if no other lane ends.
  LaneFollower::Bounds BoundsOf(uint32_t lane, uint64_t steps) const;

 private:
  struct Lane {
    LaneFollower follower;
    uint64_t taken = 0;
    uint64_t floor = 0;   // Its batches below belong to steps that NextStep has given.
    bool passed = false;  // Its end has had its turn.
    bool moved = false;   // Since the last slot.
  };

  struct Turn {
    uint32_t lane = 0;
    uint64_t index = 0;
  };

  uint64_t skip_left() const { return skip_ - std::min(skip_, turns_); }
  uint64_t take_left() const { return end_ - std::min(end_, std::max(skip_, turns_)); }
  uint64_t Reach(uint32_t lane, uint64_t steps) const;
  // How many batches the next step is to gather. None if it has to wait.
  std::optional<uint32_t> LookAhead();
  // Passes over what is skipped, and fills `step_` up to `count`. False if it has to wait, or has
  // met an error.
  bool Gather(uint32_t count);
  bool GatherStep();
  void EndTurn();
  PendingBatch BatchOf(const std::vector<Turn>& step, uint32_t pick);
  BookmarkDelta TakeDelta();

  uint64_t epoch_;
  RankShare share_;
  Cutting cutting_;
  bool in_rounds_;
  uint32_t turn_size_;
  uint64_t skip_;
  uint64_t end_;
  std::vector<Lane> lanes_;
  std::vector<uint32_t> moved_;
  uint32_t live_lanes_ = 0;
  uint32_t next_lane_;
  uint64_t turns_;          // The stream's batches so far.
  uint32_t in_turn_ = 0;    // Those that the next lane has given in its present turn.
  std::vector<Turn> step_;  // Of the step that is being resolved.
  bool cuts_step_ = false;
  std::optional<uint32_t> awaited_lane_;  // By LookAhead.
  uint64_t ahead_ = 0;  // The further batches of each lane that LookAhead has come to need.
  bool finished_ = false;
};

}  // namespace headrace::service
