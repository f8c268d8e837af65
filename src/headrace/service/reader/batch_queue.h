// What a reader's schedule and its feed both work on.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "headrace/service/packet.h"

namespace headrace::service {

// Where a step leaves the lanes of an ordered job.
struct BookmarkDelta {
  struct Move {
    uint32_t lane = 0;
    uint64_t index = 0;
    Position position;
    bool ended = false;
  };

  std::vector<Move> moves;
  uint32_t next_lane = 0;
  uint64_t turns = 0;
};

// A sample of a supplied source.
struct Supplied {
  std::string bytes;
  uint32_t pin = 0;  // See Pinning.
};

// One step of this rank, from when its batch is known until it is handed out.
struct PendingBatch {
  bool awaited() const { return !ends_epoch && !result && !taken; }

  uint64_t epoch = 0;
  uint64_t index = 0;  // In the lane, or for an indexed job in the epoch.
  uint32_t lane = 0;
  bool padding = false;
  bool epoch_pads = false;  // Some rank gets padding in this step or a later one.
  bool is_fetched = false;  // Any worker can compute it. Otherwise it comes with its lane.
  bool ends_epoch = false;  // It then has no batch.
  bool taken = false;       // Ahead of an earlier slot.
  int crashes = 0;
  WorkerId worker = WorkerId::kNone;  // Who has been asked.
  size_t bytes = 0;                   // Zero until it is known.
  std::optional<BatchPart> part;
  Position position;  // Of the lane before a part that is fetched.
  std::optional<StatusOr<Output>> result;
  BookmarkDelta delta;
  Supplied supplied;  // For a source of that kind.
};

// A request that is yet to name its batches. It suits `slot`, and others unless that has a part.
v1::Header NewFetch(const PendingBatch& pending);

// The slots in order. Tickets number all slots that a reader ever had, so a late reply finds none.
struct BatchQueue {
  PendingBatch* Find(uint64_t ticket) {
    return ticket - first_ticket < entries.size() ? &entries[ticket - first_ticket] : nullptr;
  }

  uint64_t first_ticket = 0;
  std::deque<PendingBatch> entries;
};

// The workers that serve a reader. The numbers say how many requests each computes at once.
struct Workers {
  std::map<WorkerId, uint32_t> ready;
  std::map<WorkerId, uint32_t> loading;  // They are loading the job.
  std::set<WorkerId> stalled;  // They may yet answer, but their work is asked of others too.
  uint64_t changes = 0;
};

// Those for WorkerId::kNone go to the dispatcher.
using Requests = std::vector<std::pair<WorkerId, v1::Header>>;

// How a link to a worker ended.
struct WorkerLoss {
  WorkerId worker = WorkerId::kNone;
  bool crashed = false;
  v1::Trace trace;  // The last that it sent.
};

// Work whose worker dies under it this many times is run again with a trace, to find the sample.
inline constexpr int kCrashesBeforeTrace = 3;
// If the traces blame no sample, it fails after this many.
inline constexpr int kCrashesMax = 12;

// The error for `what`, if its latest crash settles the matter. `traced`: the last trace was of it.
Status CrashError(const std::string& what, int crashes, const WorkerLoss& loss, bool traced);

}  // namespace headrace::service
