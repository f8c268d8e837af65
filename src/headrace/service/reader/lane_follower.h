#pragma once

#include <optional>
#include <span>
#include <string>

#include "headrace/service/lane_log.h"
#include "headrace/service/packet.h"
#include "headrace/service/reader/batch_queue.h"

namespace headrace::service {

// Subscribes to one lane at a worker, and asks that worker for the lane's pending batches.
//
// When the lane moves away from a live worker, both workers run it until the new one has caught up.
// So the reader does not wait while the new worker refills a shuffle window.
class LaneFollower {
 public:
  // See v1::Follow.
  struct Bounds {
    bool operator==(const Bounds&) const = default;

    uint64_t floor = 0;
    uint64_t need = 0;
    uint64_t through = 0;
  };

  // The lane's awaited batches.
  struct Awaited {
    BatchQueue& queue;
    std::span<const uint64_t> tickets;  // In order.
  };

  LaneFollower(v1::LaneRef ref, LaneLog log) : ref_(std::move(ref)), log_(std::move(log)) {}

  const v1::LaneRef& ref() const { return ref_; }
  LaneLog& log() { return log_; }
  const LaneLog& log() const { return log_; }
  // Set once the lane has ended after the batches in its log: OK, or the error that ended it.
  const std::optional<Status>& end() const { return end_; }
  void End(const Status& status) { end_ = status; }
  // An on-demand lane's splits. Ranges may only be appended.
  v1::SplitList& splits() { return splits_; }
  const v1::SplitList& splits() const { return splits_; }

  WorkerId worker() const { return current_.worker; }
  bool Follows(WorkerId worker) const {
    return worker == current_.worker || worker == next_.worker;
  }
  int crashes() const { return crashes_; }
  std::string Name(uint64_t index) const;

  // Moves the lane towards `target` (kNone: stay), and sends its worker the bounds and the new
  // tickets. Unsubscribes once the lane has no more to give. Returns the lowest batch still needed.
  uint64_t Update(WorkerId target, Bounds bounds, const Awaited& awaited, Requests& requests);
  void Leave(Requests& requests);

  Status OnProgress(WorkerId worker, const v1::Progress& progress);
  // See FetchStrategy::OnWorkerLost. A CrashError ends the lane, or else fails its batches.
  int OnWorkerLost(const WorkerLoss& loss, const Awaited& awaited);

 private:
  // The v1::Follow that a worker was last sent.
  struct Following {
    bool operator==(const Following&) const = default;

    WorkerId worker = WorkerId::kNone;
    Bounds bounds;
    int ranges = 0;
    bool closed = false;
    bool traced = false;
  };

  // Fails if the report contradicts an earlier one.
  Status Add(const v1::Progress& progress);
  void Tell(Following& following, WorkerId worker, uint64_t start, const Bounds& bounds,
            v1::Wanted wanted, Requests& requests);
  void Stop(Following& following, Requests& requests);

  v1::LaneRef ref_;
  LaneLog log_;
  std::optional<Status> end_;
  v1::SplitList splits_;
  Following current_;
  Following next_;  // The worker that is catching up, during a move.
  uint64_t next_reported_ = 0;
  int crashes_ = 0;
  uint64_t suspect_below_ = 0;  // The crash count is reset once the reader reaches this batch.
};

// The tickets of one epoch's awaited batches, grouped by the lane that delivers them.
class AwaitedByLane {
 public:
  AwaitedByLane(BatchQueue& queue, uint64_t epoch);

  bool empty() const { return tickets_.empty(); }
  LaneFollower::Awaited Of(uint32_t lane) const;

 private:
  BatchQueue& queue_;
  std::map<uint32_t, std::vector<uint64_t>> tickets_;
};

}  // namespace headrace::service
