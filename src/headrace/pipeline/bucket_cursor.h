// The stage of a lane that batches samples of similar length.
#pragma once

#include <optional>
#include <vector>

#include "headrace/pipeline/lane_stages.h"

namespace headrace {

struct Buckets {
  std::vector<uint64_t> boundaries;  // The greatest length in each bucket but the last.
  std::vector<Batcher> batchers;     // One for each bucket.
  // A sample's length is what `measure` returns, or else that of its `field`, or else its own.
  std::shared_ptr<const Function> measure;
  std::optional<Key> field;
  Window window;            // Its samples count for each rank of a round.
  uint32_t round_size = 1;  // This many batches in a row come from one bucket.
};

// A bucket gives a round as soon as it is full. At a window's end, what each still holds is spread
// evenly over one more round. If that leaves batches empty, they repeat the round's first, with no
// valid rows.
CursorFactory BucketLane(CursorFactory input, Buckets buckets);

}  // namespace headrace
