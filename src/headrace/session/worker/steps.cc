#include "headrace/session/worker/steps.h"

namespace headrace::session {
namespace {

// For this long, a peer that asks late still learns why the step failed.
constexpr std::chrono::minutes kFailureKept(1);
// For this long, a peer may wait for a step that the master has not started here.
constexpr std::chrono::minutes kStartAwaited(10);

}  // namespace

bool WorkerStep::Begin(const Cancellation& session, bool is_partial) {
  if (has_begun_.exchange(true)) return false;
  is_partial_ = is_partial;
  session_guard_ = session.OnCancel(
      [rendezvous = rendezvous_](const Status& reason) { rendezvous->Abort(reason); });
  return true;
}

void WorkerStep::End(StatusOr<graph::RunResult> outcome) {
  std::unique_lock lock(mutex_);
  outcome_ = std::move(outcome);
  const auto waiters = std::exchange(waiters_, {});
  lock.unlock();
  for (const Ended& ended : waiters) ended(*outcome_);
}

void WorkerStep::Await(Ended ended) {
  std::unique_lock lock(mutex_);
  if (!outcome_) return waiters_.push_back(std::move(ended));
  lock.unlock();
  ended(*outcome_);
}

std::shared_ptr<WorkerStep> Steps::Lease(int64_t id) {
  std::lock_guard lock(mutex_);
  Entry& entry = entries_[id];
  if (!entry.step) entry.step = std::make_shared<WorkerStep>();
  ++entry.leases;
  return {entry.step.get(), [this, id, step = entry.step](WorkerStep*) { Release(id, *step); }};
}

void Steps::Release(int64_t id, const WorkerStep& step) {
  std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end() || found->second.step.get() != &step || --found->second.leases > 0)
    return;
  const graph::Rendezvous& rendezvous = *step.rendezvous_;
  if (!step.is_partial_ && rendezvous.empty() && !rendezvous.aborted().cancelled())
    entries_.erase(found);
}

void Steps::Remove(int64_t id) {
  std::unique_lock lock(mutex_);
  const auto removed = entries_.extract(id);
  lock.unlock();
  if (removed)
    removed.mapped().step->rendezvous_->Abort(Error(StatusCode::kAborted, "the step has ended"));
}

void Steps::RemoveAll(const Status& reason) {
  std::unique_lock lock(mutex_);
  const auto removed = std::exchange(entries_, {});
  lock.unlock();
  for (const auto& [id, entry] : removed) entry.step->rendezvous_->Abort(reason);
}

void Steps::Sweep(TimePoint now) {
  std::vector<std::shared_ptr<WorkerStep>> ended;
  std::unique_lock lock(mutex_);
  for (auto each = entries_.begin(); each != entries_.end();) {
    Entry& entry = each->second;
    const bool has_failed = entry.step->rendezvous_->aborted().cancelled();
    if (entry.step->has_begun_ && !has_failed) {
      entry.orphaned_since.reset();
    } else if (!entry.orphaned_since) {
      entry.orphaned_since = now;
    } else if (now - *entry.orphaned_since >= (has_failed ? kFailureKept : kStartAwaited)) {
      ended.push_back(std::move(entry.step));
      each = entries_.erase(each);
      continue;
    }
    ++each;
  }
  lock.unlock();
  for (const auto& step : ended) {
    step->rendezvous_->Abort(
        Error(StatusCode::kAborted, "the master has not started the step on this task"));
  }
}

size_t Steps::size() const {
  std::lock_guard lock(mutex_);
  return entries_.size();
}

}  // namespace headrace::session
