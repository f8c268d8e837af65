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
  using Ended = std::function<void(const StatusOr<graph::Outcome>&)>;

  const std::shared_ptr<graph::Rendezvous>& rendezvous() const { return rendezvous_; }

  // True for the first caller, who must run the graph and call End. The step is aborted with
  // `session`. If `is_partial`, it is kept between calls.
  bool Begin(const Cancellation& session, bool is_partial);
  void End(StatusOr<graph::Outcome> outcome);
  // Calls `ended` at the end, or now if that is past.
  void Await(Ended ended);

 private:
  friend class Steps;

  const std::shared_ptr<graph::Rendezvous> rendezvous_ = std::make_shared<graph::Rendezvous>();
  std::atomic<bool> has_begun_ = false;
  std::atomic<bool> is_partial_ = false;
  Cancellation::Guard session_guard_;
  std::mutex mutex_;  // Guards all below.
  std::optional<StatusOr<graph::Outcome>> outcome_;
  std::vector<Ended> waiters_;
};

// A worker's steps, of all sessions: a peer asks for a tensor by the step alone, and may do so
// before the master's call has come. Thread-safe.
class Steps {
 public:
  // Makes the step if it is new. When the last lease goes, a step that has nothing left to give
  // goes too, so only one that failed or ran in parts needs Remove. Leases must not outlive this.
  std::shared_ptr<WorkerStep> Lease(int64_t id);
  // Aborts it too.
  void Remove(int64_t id);
  void RemoveAll(const Status& reason);
  // Ends what no master will see to.
  void Sweep(TimePoint now);

  size_t size() const;

 private:
  struct Entry {
    std::shared_ptr<WorkerStep> step;
    int leases = 0;
    std::optional<TimePoint> stray_since;
  };

  void Release(int64_t id, const WorkerStep& step);

  mutable std::mutex mutex_;
  std::unordered_map<int64_t, Entry> entries_;  // Guarded by mutex_.
};

}  // namespace headrace::session
