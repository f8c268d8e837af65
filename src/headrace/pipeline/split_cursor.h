#pragma once

#include <memory>

#include "headrace/pipeline/cursor.h"
#include "headrace/pipeline/source.h"

namespace headrace {

// How splits go to lanes: in turn, starting one lane further on each pass, so that a repeated
// pipeline loads the lanes evenly.
struct Deal {
  uint64_t splits = 0;
  uint32_t lanes = 1;
  bool shuffled = false;  // Deal in a random order, and interleave each lane's splits.
  // The lane's splits are its pieces instead. Those count the splits of all passes.
  bool on_demand = false;
};

// The first stage of every lane.
CursorFactory ReadSplits(std::shared_ptr<const Splits> splits, const Deal& deal);

}  // namespace headrace
