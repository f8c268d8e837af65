#include "headrace/session/master/master_session.h"

#include <algorithm>

#include "absl/strings/numbers.h"

namespace headrace::session {
namespace {

constexpr size_t kPlansMax = 1024;
constexpr size_t kCallablesMax = 1 << 16;
constexpr size_t kPartialRunsMax = 1024;

int64_t NumberIn(const std::string& handle) {
  int64_t number = 0;
  return absl::SimpleAtoi(handle, &number) ? number : -1;
}

}  // namespace

MasterSession::MasterSession(const Facilities& facilities, TeamPtr team, const tf::Config& config,
                             graph::Graph graph)
    : facilities_(facilities),
      team_(std::move(team)),
      timeout_ms_(config.timeout_ms()),
      planner_(team_, std::move(graph), config.allow_soft_placement()) {}

StatusOr<int64_t> MasterSession::Extend(graph::Graph more, int64_t version) {
  std::lock_guard lock(planner_mutex_);
  return planner_.Extend(std::move(more), version);
}

// Callers that miss at the same time each make a plan, so that none depends on another's patience.
void MasterSession::WithPlan(graph::Wanted wanted, bool is_partial, const ExchangePtr& exchange,
                             Planned planned) {
  Key key(std::move(wanted), is_partial);
  std::unique_lock lock(mutex_);
  if (const auto found = plans_.find(key); found != plans_.end()) {
    found->second.last_use = ++uses_;
    const PlanPtr plan = found->second.plan;
    lock.unlock();
    return exchange->Attempt([&] { return planned(plan); });
  }
  lock.unlock();
  const auto registered = [self = shared_from_this(), key, exchange,
                           planned = std::move(planned)](const StatusOr<PlanPtr>& plan) {
    if (!plan.ok()) return exchange->Finish(plan.status());
    self->Remember(key, *plan);
    exchange->Attempt([&] { return planned(*plan); });
  };
  facilities_.pool.Post([this, key = std::move(key), exchange, registered] {
    exchange->Attempt([&] {
      std::unique_lock planning(planner_mutex_);
      HR_ASSIGN_OR_RETURN(const auto plan, planner_.Make(key.first, key.second));
      planning.unlock();
      Register(plan, exchange->cancellation(), facilities_.alarms, registered);
      return Status();
    });
  });
}

void MasterSession::Remember(const Key& key, const PlanPtr& plan) {
  decltype(plans_)::node_type dropped;
  std::lock_guard lock(mutex_);
  plans_.try_emplace(key, Known{plan, ++uses_});
  if (plans_.size() <= kPlansMax) return;
  dropped = plans_.extract(
      std::ranges::min_element(plans_, {}, [](const auto& each) { return each.second.last_use; }));
}

StatusOr<int64_t> MasterSession::AddCallable(Callable callable) {
  std::lock_guard lock(mutex_);
  if (callables_.size() == kCallablesMax) {
    return Error(StatusCode::kResourceExhausted, "a session may have ", kCallablesMax,
                 " callables");
  }
  callables_[next_callable_] = std::move(callable);
  return next_callable_++;
}

StatusOr<MasterSession::Callable> MasterSession::FindCallable(int64_t handle) {
  std::lock_guard lock(mutex_);
  const auto found = callables_.find(handle);
  if (found == callables_.end()) return InvalidArgument("the session has no callable ", handle);
  return found->second;
}

void MasterSession::RemoveCallable(int64_t handle) {
  decltype(callables_)::node_type dropped;
  std::lock_guard lock(mutex_);
  dropped = callables_.extract(handle);
}

std::string MasterSession::AddPartialRun(const PlanPtr& plan) {
  std::unique_lock lock(mutex_);
  const int64_t number = next_partial_run_++;
  partial_runs_[number] = std::make_shared<PartialRun>(plan);
  if (partial_runs_.size() > kPartialRunsMax) {
    const auto oldest = partial_runs_.extract(partial_runs_.begin());
    lock.unlock();
    Abandon(*oldest.mapped()->plan(), oldest.mapped()->step());
  }
  return absl::StrCat(number);
}

StatusOr<std::shared_ptr<PartialRun>> MasterSession::FindPartialRun(const std::string& handle) {
  std::lock_guard lock(mutex_);
  const auto found = partial_runs_.find(NumberIn(handle));
  if (found != partial_runs_.end()) return found->second;
  return InvalidArgument("the partial run ", Quoted(handle), " has ended, or was never set up");
}

void MasterSession::RemovePartialRun(const std::string& handle) {
  decltype(partial_runs_)::node_type dropped;
  std::lock_guard lock(mutex_);
  dropped = partial_runs_.extract(NumberIn(handle));
}

}  // namespace headrace::session
