// The types that a reader's Schedule and its FetchStrategy share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <vector>

#include "headrace/service/packet.h"
#include "headrace/service/reader/lane_bookmark.h"

namespace headrace::service {

// A sample of a supplied source.
struct Supplied {
  std::string bytes;
  uint32_t pin = 0;  // See Pinning.
};

// This rank's batch for one step, from when its index is known until it is handed out.
struct PendingBatch {
  bool awaited() const { return !ends_epoch && !result && !taken; }

  uint64_t epoch = 0;
  uint64_t index = 0;  // In the lane, or for an indexed job in the epoch.
  uint32_t lane = 0;
  bool padding = false;
  bool epoch_pads = false;  // Some rank gets padding in this step or a later one.
  bool is_fetched = false;  // Any worker can Fetch it. Otherwise its lane's worker sends it.
  bool ends_epoch = false;  // This entry marks the epoch's end, and has no batch.
  bool taken = false;       // Handed out ahead of an earlier entry.
  int crashes = 0;
  WorkerId worker = WorkerId::kNone;  // The worker that was asked for it.
  size_t bytes = 0;                   // Zero until it is known.
  std::optional<BatchPart> part;
  Position position;  // For a fetched part: the lane's position before its batch.
  std::optional<StatusOr<Output>> result;
  BookmarkDelta delta;
  Supplied supplied;  // For a supplied source.
};

// A Fetch that names no batch yet. Unless `pending` is a part, other batches may share it.
v1::Header NewFetch(const PendingBatch& pending);

// The pending batches in step order. Entry i has the ticket first_ticket + i. Tickets are never
// reused, so a late reply finds no entry.
struct BatchQueue {
  PendingBatch* Find(uint64_t ticket) {
    return ticket - first_ticket < entries.size() ? &entries[ticket - first_ticket] : nullptr;
  }
  bool Awaits(uint64_t ticket) {
    const PendingBatch* pending = Find(ticket);
    return pending && pending->awaited();
  }
  uint64_t end_ticket() const { return first_ticket + entries.size(); }
  // The tickets of its entries, from `first` on.
  auto TicketsFrom(uint64_t first) const {
    return std::views::iota(std::max(first, first_ticket), end_ticket());
  }

  uint64_t first_ticket = 0;
  std::deque<PendingBatch> entries;
};

// The workers that serve a reader, with how many requests each computes at once.
struct Workers {
  std::map<WorkerId, uint32_t> ready;
  std::map<WorkerId, uint32_t> loading;
  std::set<WorkerId> stalled;  // They may still answer, but others are asked for their work too.
  uint64_t changes = 0;
};

// Messages to send. Those for WorkerId::kNone go to the dispatcher.
using Requests = std::vector<std::pair<WorkerId, v1::Header>>;

// How a link to a worker ended.
struct WorkerLoss {
  WorkerId worker = WorkerId::kNone;
  bool crashed = false;
  v1::Trace trace;  // The last one that the worker sent.
};

// A batch whose worker has died this many times is computed again with a trace, to find the sample.
inline constexpr int kCrashesBeforeTrace = 3;
// If the traces name no sample, the batch fails after this many crashes.
inline constexpr int kCrashesMax = 12;

// The error for the batch `what`, or OK to try again. `traced`: the last trace was for this batch.
Status CrashError(const std::string& what, int crashes, const WorkerLoss& loss, bool traced);

}  // namespace headrace::service
