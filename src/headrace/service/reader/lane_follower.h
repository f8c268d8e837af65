#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "headrace/service/lane_log.h"
#include "headrace/service/packet.h"
#include "headrace/service/reader/batch_queue.h"

namespace headrace::service {

// Collects the changes of all lanes into one v1::Follow for each worker.
class FollowRequests {
 public:
  v1::Follow& To(WorkerId worker) { return follows_[worker]; }
  void MoveTo(Requests& requests);

 private:
  std::map<WorkerId, v1::Follow> follows_;
};

// Subscribes to one lane at a worker, keeps what is reported of it, and asks that worker for the
// lane's pending batches.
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
    uint64_t due = 0;
    uint64_t through = 0;
    bool eager = false;
  };

  // No other lane of this reader has the same `id`, now or later.
  LaneFollower(uint64_t id, v1::LaneRef ref, LaneLog log)
      : id_(id), ref_(std::move(ref)), log_(std::move(log)) {}

  uint64_t id() const { return id_; }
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
  bool IsAt(WorkerId worker) const { return worker == current_.worker || worker == next_.worker; }
  int crashes() const { return crashes_; }
  std::string Name(uint64_t index) const;

  // Update will ask for this pending batch. A lane's batches are added in order.
  void Await(uint64_t ticket) { tickets_.push_back(ticket); }
  // Whether any of those has yet to come.
  bool Awaits(BatchQueue& queue);
  // Update will tell the worker that this batch is another rank's. Likewise in order.
  void Discard(uint64_t index);

  // Moves the lane towards `target` (kNone: stay), and sends its worker what has changed.
  // Subscribes once some batch is asked for, and unsubscribes once the lane has no more to give.
  // Returns the lowest batch still needed.
  uint64_t Update(WorkerId target, Bounds bounds, BatchQueue& queue, FollowRequests& follows);
  void Leave(FollowRequests& follows);

  // Passes each part of a report to the follower that `find` gives for its id, unless that is null.
  // Fails if the report contradicts an earlier one.
  static Status OnReport(WorkerId worker, const v1::LaneReport& report,
                         const std::function<LaneFollower*(uint64_t)>& find);
  // See FetchStrategy::OnWorkerLost. A CrashError ends the lane, or else fails its batches.
  int OnWorkerLost(const WorkerLoss& loss, BatchQueue& queue);

 private:
  // What a worker was last told.
  struct Following {
    WorkerId worker = WorkerId::kNone;
    Bounds bounds;
    int ranges = 0;
    bool closed = false;
    bool traced = false;
  };

  Status OnRecords(WorkerId worker, uint64_t first, std::string_view records);
  Status OnEnd(WorkerId worker, const v1::LaneReport::End& end);
  void Tell(Following& following, WorkerId worker, uint64_t start, const Bounds& bounds,
            FollowRequests& follows);
  void Stop(Following& following, FollowRequests& follows) const;

  uint64_t id_;
  v1::LaneRef ref_;
  LaneLog log_;
  std::optional<Status> end_;
  v1::SplitList splits_;
  std::vector<uint64_t> tickets_;
  std::vector<std::pair<uint64_t, uint64_t>> discarded_;  // Ranges.
  Following current_;
  Following next_;  // The worker that is catching up, during a move.
  uint64_t next_reported_ = 0;
  int crashes_ = 0;
  uint64_t suspect_below_ = 0;  // The crash count is reset once the reader reaches this batch.
};

}  // namespace headrace::service
