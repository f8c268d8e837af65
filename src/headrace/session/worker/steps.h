#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "headrace/base/clock.h"
#include "headrace/graph/executor.h"

namespace headrace::session {

// One step, on one task. Thread-safe.
class WorkerStep {
 public:
  using Ended = std::function<void(const StatusOr<graph::RunResult>&)>;

  const std::shared_ptr<graph::Rendezvous>& rendezvous() const { return rendezvous_; }

  // Returns true to the first caller only, who must run the graph and call End. Cancelling
  // `session` aborts the step. If `is_partial`, the step is kept between calls.
  bool Begin(const Cancellation& session, bool is_partial);
  void End(StatusOr<graph::RunResult> outcome);
  // Calls `ended` at the end, or now if that is past.
  void Await(Ended ended);

 private:
  friend class Steps;

  const std::shared_ptr<graph::Rendezvous> rendezvous_ = std::make_shared<graph::Rendezvous>();
  std::atomic<bool> has_begun_ = false;
  std::atomic<bool> is_partial_ = false;
  Cancellation::Guard session_guard_;
  std::mutex mutex_;  // Guards all below.
  std::optional<StatusOr<graph::RunResult>> outcome_;
  std::vector<Ended> waiters_;
};

// A worker's steps. All sessions share one table, because a peer asks for a tensor by step id
// alone, perhaps before the master's RunGraph has arrived. Thread-safe.
class Steps {
 public:
  // Finds or creates the step. When its last lease is dropped, a step with no values left is
  // removed, so only a failed or partial one needs Remove. Leases must not outlive the table.
  std::shared_ptr<WorkerStep> Lease(int64_t id);
  // Aborts it too.
  void Remove(int64_t id);
  void RemoveAll(const Status& reason);
  // Removes the steps that failed a while ago, or that no master has started.
  void Sweep(TimePoint now);

  size_t size() const;

 private:
  struct Entry {
    std::shared_ptr<WorkerStep> step;
    int leases = 0;
    std::optional<TimePoint> orphaned_since;
  };

  void Release(int64_t id, const WorkerStep& step);

  mutable std::mutex mutex_;
  std::unordered_map<int64_t, Entry> entries_;  // Guarded by mutex_.
};

}  // namespace headrace::session
