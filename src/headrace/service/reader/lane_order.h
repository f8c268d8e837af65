#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "headrace/pipeline/plan.h"
#include "headrace/service/reader/lane_follower.h"

namespace headrace::service {

// The order in which one epoch's lanes give their batches. It depends on nothing but those batches,
// so all ranks find the same one without talking to each other.
//
// The lanes take turns, round-robin. With lanes A, B and C of 2, 4 and 4 batches, the order is
// A0 B0 C0 A1 B1 C1 B2 C2 B3 C3. In a coordinated job, a turn is a round: a batch for each rank.
//
// A turn has the LaneMarks of its last batch. A lane whose turn is of a later period is held back
// until no lane has one of an earlier period. If A1 and B2 begin a period, and C has only the
// first, the order is A0 B0 C0 B1 C1 C2 C3 A1 B2 B3.
class LaneOrder {
 public:
  enum class State {
    kBatch,      // The next batch is lane()'s.
    kLaneEnded,  // It has passed the end of ended_lane(). Call Seek again.
    kWaiting,    // More of lane() must be reported first.
    kFailed,     // The next batch would be lane()'s, which has ended with an error.
    kOver,
  };

  // `start` fits the plan. Borrows `followers`, whose logs begin at `start`.
  LaneOrder(const v1::Bookmark& start, const Plan& plan, std::span<const LaneFollower> followers);
  LaneOrder(const LaneOrder&) = delete;

  State Seek();
  // After Seek gave kBatch: moves past that batch, and returns its record.
  BatchRecord Take();
  // Ends a round early. Does nothing between two turns.
  void EndTurn();

  uint32_t lane() const { return active_.empty() ? 0 : *next_; }
  uint32_t ended_lane() const { return ended_lane_; }
  uint64_t period() const { return period_; }
  uint32_t live_lanes() const { return live_lanes_; }
  // The batches that lane() has given in its present turn.
  uint32_t in_turn() const { return in_turn_; }
  // The lane's next batch.
  uint64_t NextOf(uint32_t lane) const { return lanes_[lane].next; }

  // Estimates which lanes the next `batches` come from. Calls `reach` with each of those, and the
  // index after its last such batch.
  void Forecast(uint64_t batches, const std::function<void(uint32_t, uint64_t)>& reach) const;

 private:
  struct Lane {
    uint64_t next = 0;
    std::string exhausted;  // Packed.
  };

  void StartAt(uint32_t lane);
  void Deactivate();
  void PassTurn();
  void SetExhausted(Lane& lane, std::string_view exhausted);

  std::span<const LaneFollower> followers_;
  const uint32_t turn_size_;
  const bool obeys_marks_;
  std::vector<Lane> lanes_;
  uint32_t live_lanes_ = 0;
  std::set<uint32_t> active_;  // The live lanes that are not held back.
  std::set<uint32_t>::const_iterator next_;
  std::map<uint64_t, std::set<uint32_t>> held_;  // By the period of their next turn.
  uint64_t period_;
  uint32_t after_last_turn_;  // The lane with which the next period begins.
  uint32_t in_turn_ = 0;
  uint32_t ended_lane_ = 0;
  uint64_t turns_while_held_ = 0;              // In this period, while some lane was held back.
  std::map<uint64_t, uint32_t> exhausted_in_;  // For each input, in how many live lanes.
  bool has_run_out_ = false;                   // Some input is exhausted in all of them.
};

}  // namespace headrace::service
