// What a worker's threads are asked to compute of a lane, and what they give back.
#pragma once

#include <optional>
#include <vector>

#include "headrace/service/packet.h"

namespace headrace::service {

// The bytes that all of a worker's lanes hold.
struct MemoryBudget {
  bool HasRoom() const { return used < limit; }
  bool IsHalfFull() const { return used >= limit / 2; }

  size_t limit = 0;
  size_t used = 0;
};

// Consecutive batches of a lane to compute.
struct LaneWork {
  uint64_t first = 0;
  Position position;  // Before `first`.
  uint64_t count_max = 1;
  size_t bytes_max = 0;  // No further batch is begun once the result has this many.
};

// The result of a LaneWork: at least one batch or the end, unless the lane is waiting for a split.
struct LaneResult {
  struct Batch {
    Output output;
    Position after;
    uint64_t compute_ns = 0;
  };

  uint64_t first = 0;
  std::vector<Batch> batches;
  std::optional<Status> end;  // Set if the lane ends here: OK, or the error that ended it.
  Skips skips;
};

// Appends the batch to a v1::Batches reply.
void AddBatch(Packet& packet, uint64_t ticket, const LaneResult::Batch& batch);

}  // namespace headrace::service
