#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "headrace/service/reader/lane_order.h"
#include "headrace/service/reader/spread.h"

namespace headrace::service {

// Cuts the stream of one epoch's lanes (see LaneOrder) into steps, and picks this rank's batches.
//
// To spread the last batches (spread.h), a step waits until it is known that the later batches can
// be spread without its own. So the order runs a little ahead of the steps.
class LaneMerger {
 public:
  // How far ahead the lanes should be computed.
  struct Demand {
    uint64_t steps = 0;
    uint64_t steps_per_report = 1;
    uint64_t batches_max = UINT64_MAX;  // At most this many beyond those that the merge has seen.
  };

  // `start` fits the plan. The followers' ids count up from `first_id`.
  LaneMerger(const v1::Bookmark& start, const Plan& plan, const RankShare& share,
             uint64_t first_id);

  LaneFollower& follower(uint32_t lane) { return followers_[lane]; }
  const LaneFollower& follower(uint32_t lane) const { return followers_[lane]; }

  // This rank's next batch, or none until the workers have reported more.
  std::optional<PendingBatch> NextStep();
  // Whether NextStep has given the end, or an error.
  bool finished() const { return finished_; }
  // The lane that NextStep waits for.
  uint32_t next_lane() const { return order_.lane(); }

  // If set, the lanes' workers are told which batches are other ranks' as soon as that is
  // known, which is before their step is complete. A last step may want one of them after all.
  void DiscardOthers(bool discards) { discards_ = discards; }

  // After NextStep gave none: raises the bounds of the lanes that the demand reaches.
  void Ask(const Demand& demand);
  const LaneFollower::Bounds& BoundsOf(uint32_t lane) const { return lanes_[lane].bounds; }

  // Notes that the lane's follower needs an Update, as it does when the lane's bounds change.
  void Touch(uint32_t lane);
  void TouchAll();
  // The lanes that were touched since the last call.
  std::vector<uint32_t> TakeTouched();

 private:
  using State = LaneOrder::State;

  struct Lane {
    // The batches below its floor are skipped, or belong to steps that NextStep has returned.
    LaneFollower::Bounds bounds;
    bool ended = false;  // Those steps have passed its end.
    bool moved = false;  // It has advanced since the last TakeDelta.
    bool touched = false;
    uint64_t sorted = 0;  // With rounds: the other ranks' batches below this are discarded.
  };

  struct Turn {
    uint32_t lane = 0;
    uint64_t index = 0;
    uint64_t rows = 0;
    uint64_t period = 0;
  };

  struct LaneEnd {
    uint32_t lane = 0;
    uint64_t turns = 0;  // The stream's batches before it.
  };

  uint64_t skip_left() const { return skip_ - std::min(skip_, turns_); }
  uint64_t take_left() const { return end_ - std::min(end_, std::max(skip_, turns_)); }

  // Like LaneOrder::Seek, but it notes the lanes' ends, and stops at one only within a round.
  State Seek();
  // Moves the order's next batch to `gathered_`, if that gives kBatch.
  State Gather();
  bool Skip();
  // Sets the rows of the batch at `place` among those that the next step may be spread with.
  State Peek(size_t place, uint64_t& rows);
  // How many batches the next step should take. None if that depends on batches not yet reported.
  std::optional<uint32_t> LookAhead();
  // Gathers the next step, and returns how many batches it takes unless the stream ends first.
  std::optional<uint32_t> GatherStep();
  // Moves the bookmark past the first `count` of `gathered_`, and perhaps all the ends after them.
  void Pass(size_t count, bool with_later_ends);
  PendingBatch BatchOf(size_t count, uint32_t pick, bool is_cut) const;
  BookmarkDelta TakeDelta();
  // How many more batches the order must find for the next `steps` steps.
  uint64_t BatchesFor(uint64_t steps) const;
  void Raise(uint64_t LaneFollower::Bounds::* bound, uint64_t batches);
  void DiscardFromRounds(uint32_t lane);

  const uint64_t epoch_;
  const RankShare share_;
  const Cutting cutting_;
  const bool in_rounds_;
  const uint64_t skip_;
  const uint64_t end_;
  std::vector<LaneFollower> followers_;
  LaneOrder order_;
  std::deque<Turn> gathered_;  // What the order has found and no step has taken.
  std::deque<LaneEnd> ends_;   // Likewise.
  bool finished_ = false;
  bool discards_ = false;
  std::vector<uint32_t> touched_;
  // Where in the stream the lanes' bounds `due` and `through` were last put.
  uint64_t due_end_ = 0;
  uint64_t through_end_ = 0;
  bool is_unbounded_ = false;  // Whether the last Ask had no limit on batches.

  // The place after the last step.
  std::vector<Lane> lanes_;
  std::vector<uint32_t> moved_;
  uint32_t next_lane_;
  uint64_t period_;
  uint64_t turns_;  // The stream's batches so far.

  // LookAhead goes on from these two when more is reported.
  size_t peeked_ = 0;
  uint64_t spare_rows_ = 0;  // The rows after the first full step, beyond one for each batch.
  uint64_t ahead_ = 0;       // How many batches after a step it is likely to need.
};

}  // namespace headrace::service
