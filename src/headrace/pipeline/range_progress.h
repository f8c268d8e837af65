// How far lanes have read, where their splits are ranges of indices.
#pragma once

#include <span>
#include <vector>

#include "headrace/pipeline/input_tally.h"
#include "headrace/pipeline/reach.h"

namespace headrace {

// A lane has read all of its own indices below `index`, and those of the passes before.
struct RangeProgress {
  uint64_t pass = 0;
  uint64_t index = 0;
};

// For one Reach for each lane that divides the ranges.
std::vector<RangeProgress> FindRangeProgress(const Plan& plan, std::span<const Reach> reaches);
// How many indices that makes.
uint64_t CountIndicesRead(const Plan& plan, std::span<const RangeProgress> lanes);

// The InputTally of lanes over an indexed mix. The plan must outlive it. Not thread-safe.
class RangeTally {
 public:
  explicit RangeTally(const Plan& plan) : plan_(plan), tally_(plan) {}

  // Null if the lanes are too far apart to count. The cost is that of the ranges since the last
  // call, or of those between the first lane and the last, whichever is less.
  const InputTally* Update(std::vector<RangeProgress> lanes);

 private:
  bool IsNear(std::span<const RangeProgress> lanes) const;
  bool AddPass(std::span<const RangeProgress> lanes, uint64_t pass);
  void AddShare(uint64_t share, uint64_t shares, uint64_t begin, uint64_t end);

  const Plan& plan_;
  InputTally tally_;
  std::vector<RangeProgress> counted_;  // What the tally is of. Empty if nothing.
};

}  // namespace headrace
