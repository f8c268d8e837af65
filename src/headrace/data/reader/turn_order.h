#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "headrace/data/reader/feed.h"

namespace headrace::data {

// Merges one epoch's lanes into a stream: a batch from each in turn, passing over those that have
// ended. A turn is taken only when every earlier one is known to be a batch or an end, so all ranks
// find the same stream without talking to each other.
class TurnOrder {
 public:
  TurnOrder(uint64_t epoch, const Plan& plan, const Share& share);

  // Fails if the report contradicts an earlier one.
  Status OnProgress(const v1::Progress& progress);
  // Ends a lane after the batches that are known, with an error.
  void Fail(uint32_t lane, const Status& status);

  // This rank's next slot, or none until more is known.
  std::optional<Slot> NextStep();
  // Whether NextStep has given the end, or an error.
  bool finished() const { return finished_; }
  // The lane that NextStep waits for.
  uint32_t next_lane() const { return next_lane_; }

  // How many of the lane's batches belong to steps that NextStep has given.
  uint64_t Floor(uint32_t lane) const { return lanes_[lane].floor; }
  // How many of the lane's batches are known to exist.
  uint64_t Known(uint32_t lane) const { return lanes_[lane].known(); }
  bool Ended(uint32_t lane) const { return lanes_[lane].end.has_value(); }
  // How many of the lane's batches must be known for `steps` more steps, if no other lane ends.
  uint64_t Reach(uint32_t lane, uint64_t steps) const;

  // Forgets the positions before `index`, which is at most the floor, and returns the one there.
  const Position& Rebase(uint32_t lane, uint64_t index);

 private:
  struct LaneFacts {
    uint64_t known() const { return base + positions.size() - 1; }

    uint64_t base = 0;
    std::deque<Position> positions = {Position()};  // Before batch `base`, `base` + 1, ...
    std::optional<Status> end;
    uint64_t taken = 0;
    uint64_t floor = 0;
    bool passed = false;  // Its end has had its turn.
  };

  struct Turn {
    uint32_t lane = 0;
    uint64_t index = 0;
  };

  uint64_t epoch_;
  Share share_;
  uint64_t skip_left_;
  uint64_t take_left_;
  std::vector<LaneFacts> lanes_;
  uint32_t live_lanes_;
  uint32_t next_lane_ = 0;
  std::vector<Turn> step_;  // The turns of the step that is being resolved.
  bool finished_ = false;
};

}  // namespace headrace::data
