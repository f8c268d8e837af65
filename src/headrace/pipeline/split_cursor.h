#pragma once

#include <memory>

#include "headrace/pipeline/cursor.h"
#include "headrace/pipeline/source.h"

namespace headrace {

// How splits go to lanes: round-robin, starting one lane further on each pass, so that a repeated
// pipeline loads the lanes evenly. With 3 splits and 2 lanes, lane 0 reads splits 0 and 2 in the
// first pass, and split 1 in the second.
struct SplitAssignment {
  uint64_t splits = 0;
  uint32_t lanes = 1;
  bool shuffled = false;  // Assign them in a random order, and interleave each lane's splits.
  // If set, the lane reads the splits that it is granted. Their numbers run on through all passes.
  bool on_demand = false;
};

// The first stage of every lane.
CursorFactory ReadSplits(std::shared_ptr<const Splits> splits, const SplitAssignment& assignment);

}  // namespace headrace
