#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "headrace/pipeline/plan.h"
#include "headrace/service/packet.h"

namespace headrace::service {

// Adds up the samples that skip_errors has dropped in a reader's lanes. Each report counts from its
// lane's start, so a lane that runs again is not counted twice.
class SkipCounter {
 public:
  // Borrows `plan`.
  explicit SkipCounter(const Plan& plan) : plan_(plan) {}

  void Add(const v1::Skips& skips);
  // Call it at the end of an epoch. Fails if a stage skipped more than it allows.
  Status Finish(uint64_t epoch);
  // Forgets all epochs that are under way.
  void Restart() { epochs_.clear(); }

  // Leaves out released lanes. The consumer that continues them counts them from their start.
  void Forget(const std::vector<LaneKey>& lanes) { released_.insert(lanes.begin(), lanes.end()); }

  // The count in all finished epochs, and in `epoch` if one is under way.
  uint64_t Skipped(std::optional<uint64_t> epoch) const;
  // Log lines about the same epochs. Each line is returned once.
  std::vector<std::string> TakeNotes(std::optional<uint64_t> epoch);

 private:
  struct Epoch {
    std::map<LaneKey, std::vector<Skips::Count>> lanes;
    std::set<LaneKey> ended;
    std::vector<std::string> errors;
    size_t errors_told = 0;
  };

  Skips::Count Sum(const Epoch& epoch, size_t stage) const;
  void Tell(Epoch& epoch);

  const Plan& plan_;
  std::map<uint64_t, Epoch> epochs_;
  std::set<LaneKey> released_;
  uint64_t skipped_before_ = 0;
  std::vector<std::string> notes_;
};

}  // namespace headrace::service
