#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "headrace/pipeline/plan.h"
#include "headrace/service/packet.h"

namespace headrace::service {

// Adds up what skip_errors has done in the lanes that a reader follows. A lane's reports count from
// its start, so one that runs again is not counted twice.
class SkipCounter {
 public:
  // Borrows `plan`.
  explicit SkipCounter(const Plan& plan) : plan_(plan) {}

  void Add(const v1::Skips& skips);
  // At the end of an epoch: an error if it skipped more than a stage allows.
  Status Finish(uint64_t epoch);
  // Reading begins anew.
  void Restart() { epochs_.clear(); }

  // Whoever goes on with these lanes counts them, from their start.
  void Forget(const std::vector<LaneKey>& lanes) { released_.insert(lanes.begin(), lanes.end()); }

  // In the epochs that were finished, and in `epoch` if one is under way.
  uint64_t Skipped(std::optional<uint64_t> epoch) const;
  // Lines for the log about those epochs, each given once.
  std::vector<std::string> TakeNotes(std::optional<uint64_t> epoch);

 private:
  struct Epoch {
    std::map<LaneKey, std::vector<Skips::Tally>> lanes;
    std::set<LaneKey> ended;
    std::vector<std::string> errors;
    size_t errors_told = 0;
  };

  Skips::Tally Sum(const Epoch& epoch, size_t stage) const;
  void Tell(Epoch& epoch);

  const Plan& plan_;
  std::map<uint64_t, Epoch> epochs_;
  std::set<LaneKey> released_;
  uint64_t skipped_before_ = 0;
  std::vector<std::string> notes_;
};

}  // namespace headrace::service
