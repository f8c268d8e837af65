#pragma once

#include <optional>
#include <vector>

#include "headrace/service/reader/lane_follower.h"
#include "headrace/service/reader/spread.h"

namespace headrace::service {

// Merges one epoch's lanes into one stream, round-robin, and picks this rank's batches from it.
// With lanes A, B and C of 2, 4 and 4 batches, the stream is A0 B0 C0 A1 B1 C1 B2 C2 B3 C3. In a
// coordinated job, a lane's turn is a whole round: one batch for each rank.
//
// A turn is taken only when every earlier turn is known to be a batch or a lane's end, so all ranks
// find the same stream without talking to each other. To spread the last batches (spread.h), a step
// also waits until it is known that the later batches can be spread without its own.
class LaneMerger {
 public:
  // `start` fits the plan.
  LaneMerger(const v1::Bookmark& start, const Plan& plan, const RankShare& share);

  LaneFollower& follower(uint32_t lane) { return lanes_[lane].follower; }
  const LaneFollower& follower(uint32_t lane) const { return lanes_[lane].follower; }

  // This rank's next batch, or none until the workers have reported more.
  std::optional<PendingBatch> NextStep();
  // Whether NextStep has given the end, or an error.
  bool finished() const { return finished_; }
  // The lane that NextStep waits for.
  uint32_t next_lane() const { return awaited_lane_.value_or(next_lane_); }
  // Which of the lane's batches the next `steps` steps need, if no other lane ends.
  LaneFollower::Bounds BoundsOf(uint32_t lane, uint64_t steps) const;

 private:
  struct Lane {
    LaneFollower follower;
    uint64_t taken = 0;
    uint64_t floor = 0;   // Batches below this belong to steps that NextStep has returned.
    bool passed = false;  // The merge has reached its end.
    bool moved = false;   // It has advanced since the last TakeDelta.
  };

  struct Turn {
    uint32_t lane = 0;
    uint64_t index = 0;
  };

  uint64_t skip_left() const { return skip_ - std::min(skip_, turns_); }
  uint64_t take_left() const { return end_ - std::min(end_, std::max(skip_, turns_)); }
  uint64_t Reach(uint32_t lane, uint64_t steps) const;
  // How many batches the next step should take. None if that depends on batches not yet reported.
  std::optional<uint32_t> LookAhead();
  // Skips the plan's first `skip` batches, and fills `step_` up to `count`. False if it cannot.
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
  uint32_t in_turn_ = 0;    // The batches that `next_lane_` has given in its current turn.
  std::vector<Turn> step_;  // The batches of the step that is being resolved.
  bool cuts_step_ = false;
  std::optional<uint32_t> awaited_lane_;  // The lane that LookAhead waits for.
  uint64_t ahead_ = 0;  // How many extra batches of each lane LookAhead needs reported.
  bool finished_ = false;
};

}  // namespace headrace::service
