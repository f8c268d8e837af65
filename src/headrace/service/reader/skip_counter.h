#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "headrace/pipeline/plan.h"
#include "headrace/service/packet.h"

namespace headrace::service {

// Adds up the samples that skip_errors has dropped, and the files that were read in spite of
// damage. Nothing that is computed again counts twice: a batch's flaws are added when it is taken,
// and each report of a lane counts from the lane's start.
class SkipCounter {
 public:
  // Borrows `plan`.
  SkipCounter(const Plan& plan, uint32_t world_size) : plan_(plan), world_size_(world_size) {}

  void Add(const v1::Skips& skips);
  // For a batch that is about to be taken. Fails once a stage has skipped more than it allows.
  Status Add(uint64_t epoch, const Flaws& flaws);
  // The batch of that step stands in for one whose samples were all bad.
  void AddStandIn(uint64_t epoch, uint64_t step);
  // Call it at the end of an epoch. Fails if a stage skipped more than it allows.
  Status Finish(uint64_t epoch);
  // Forgets all epochs that are under way, except for the batches taken in those before `start`.
  void Restart(const v1::Bookmark& start);

  // Leaves out released lanes. The consumer that continues them counts them from their start.
  void Forget(const std::vector<LaneKey>& lanes);

  // The count in all finished epochs, and in `epoch` if one is under way.
  uint64_t Skipped(std::optional<uint64_t> epoch) const;
  uint64_t Damaged() const;
  uint64_t Truncated() const { return truncated_; }  // In all batches taken.
  // Log lines about the same epochs. Each line is returned once.
  std::vector<std::string> TakeNotes(std::optional<uint64_t> epoch);

 private:
  struct Epoch {
    std::map<LaneKey, std::vector<Skips::Count>> lanes;
    std::vector<Skips::Count> in_lanes;  // Of all of those together.
    std::set<LaneKey> ended;
    std::vector<std::string> errors;
    size_t errors_told = 0;

    // Of the batches that were taken.
    std::vector<Skips::Count> taken;
    uint64_t damaged = 0;
    bool has_stand_in = false;
    bool is_resumed = false;
  };

  // A lane's count for one stage has grown from `before` to `now`.
  void AddToLanes(Epoch& epoch, size_t stage, Skips::Count before, Skips::Count now) const;
  Skips::Count Sum(const Epoch& epoch, size_t stage) const;
  void Tell(Epoch& epoch);
  static void AddError(Epoch& epoch, const std::string& error);
  uint64_t PlannedSamples() const;
  Status Check(const Epoch& epoch, uint64_t seen_min) const;

  const Plan& plan_;
  uint32_t world_size_;
  std::map<uint64_t, Epoch> epochs_;
  std::set<LaneKey> released_;
  uint64_t skipped_before_ = 0;
  uint64_t damaged_before_ = 0;
  uint64_t truncated_ = 0;
  std::vector<std::string> notes_;
};

}  // namespace headrace::service
