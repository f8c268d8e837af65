// The part of a reader's schedule that depends on how the pipeline is divided.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "headrace/data/packet.h"
#include "headrace/pipeline/plan.h"

namespace headrace::data {

// What a rank gets in an epoch's last step, if the batches run out before its turn.
enum class LastStep {
  kPad,     // The step's first batch again, with no valid rows.
  kDrop,    // Nothing, and neither does any other rank.
  kUneven,  // Nothing.
};

// One rank's share of a stream: in step s, batch s * world_size + rank.
struct Share {
  // Which of a step's `batches` is this rank's, if any.
  std::optional<uint32_t> Pick(uint64_t batches) const {
    if (batches == 0 || (batches < world_size && last_step == LastStep::kDrop)) return std::nullopt;
    if (rank < batches) return rank;
    return last_step == LastStep::kPad ? std::optional<uint32_t>(0) : std::nullopt;
  }
  uint64_t Steps(uint64_t batches) const {
    return batches / world_size + (Pick(batches % world_size) ? 1 : 0);
  }

  uint32_t rank = 0;
  uint32_t world_size = 1;
  LastStep last_step = LastStep::kPad;
};

// A batch, or a lane, whose worker dies under it this many times fails the epoch.
inline constexpr int kCrashesMax = 3;

// One step of this rank, from when its batch is known until it is handed out.
struct Slot {
  bool awaited() const { return !ends_epoch && !result; }

  uint64_t epoch = 0;
  uint64_t index = 0;  // In the lane, or for an indexed job in the epoch.
  uint32_t lane = 0;
  bool padding = false;
  bool ends_epoch = false;  // It then has no batch.
  int crashes = 0;
  WorkerId worker = WorkerId::kNone;  // Who has been asked.
  size_t bytes = 0;
  std::optional<StatusOr<Output>> result;
};

// The slots in order. Tickets number all slots that a reader ever had, so a late reply finds none.
struct Slots {
  Slot* Find(uint64_t ticket) {
    return ticket - first_ticket < queue.size() ? &queue[ticket - first_ticket] : nullptr;
  }

  uint64_t first_ticket = 0;
  std::deque<Slot> queue;
};

// The workers that have the job loaded, and how many requests each computes at once.
using Workers = std::map<WorkerId, uint32_t>;
using Requests = std::vector<std::pair<WorkerId, v1::Header>>;

struct Demand {
  size_t room = 0;   // How many more slots the reader would hold.
  size_t chunk = 1;  // How many batches are worth one request.
};

class Feed {
 public:
  virtual ~Feed() = default;

  // How many slots give each worker one thing to do, and how many keep all of them busy.
  virtual size_t Width(const Workers& workers) const = 0;
  virtual size_t Depth(const Workers& workers, size_t chunk) const = 0;

  // The slot of an epoch's next step, or none while that is not known. Steps are asked for in
  // order.
  virtual std::optional<Slot> Resolve(uint64_t epoch, uint64_t step) = 0;
  // Asks for the awaited slots that have no worker, as far as workers can take them.
  virtual void Request(Slots& slots, const Workers& workers, const Demand& demand,
                       Requests& requests) = 0;

  // What the next step of `epoch` waits for, and on whom: `slot` is null if it is not resolved.
  struct Wait {
    std::string what;
    WorkerId worker = WorkerId::kNone;
  };
  virtual Wait Waiting(uint64_t epoch, const Slot* slot) const = 0;

  virtual void OnOwners(const std::vector<WorkerId>& /*lane_owners*/) {}
  virtual Status OnProgress(WorkerId /*worker*/, const v1::Progress& /*progress*/) { return {}; }
  virtual void OnWorkerLost(WorkerId /*worker*/, bool /*crashed*/) {}
  // All requests have been withdrawn.
  virtual void Restart() {}
};

std::unique_ptr<Feed> MakeIndexedFeed(const Plan& plan, const Share& share);
std::unique_ptr<Feed> MakeLaneFeed(const Plan& plan, const Share& share);

// The error for work that went down with kCrashesMax workers.
inline Status KeepsCrashing(const std::string& what) {
  return DataError(kCrashesMax, " workers died while computing ", what,
                   "; a stage probably crashes the process or runs it out of memory");
}

}  // namespace headrace::data
