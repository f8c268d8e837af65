// Gives a source's splits to the lanes of its plan.
#pragma once

#include <vector>

#include "headrace/pipeline/plan.h"

namespace headrace {

struct DealtSplits {
  CursorFactory open;
  // For a mix's input: the part of its data that each of its lanes has. They add up to 1.
  std::vector<double> shares;
};

// A job's own splits are dealt round-robin. Those of a mix's input go by size where that is known:
// each in turn to the lane that has least so far. Sizes of 5, 1, 2 and 3 give two lanes 5 and 6.
// So a lane's share depends on no weight or other input, and appended splits move no earlier one.
DealtSplits DealSplits(const Source& source, const v1::Source& description, const Plan& plan);

}  // namespace headrace
