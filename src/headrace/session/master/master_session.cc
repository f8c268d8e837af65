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

MasterSession::MasterSession(const ServerContext& context, WorkerGroupPtr group,
                             const tf::Config& config, graph::Graph graph)
    : context_(context),
      group_(std::move(group)),
      timeout_ms_(config.timeout_ms()),
      planner_(group_, std::move(graph), config.allow_soft_placement()) {}

// Callers that miss the cache together each make a plan, so that one's timeout cannot fail another.
void MasterSession::WithPlan(graph::Signature signature, bool is_partial, const ServerCallPtr& call,
                             Planned planned) {
  Key key(std::move(signature), is_partial);
  std::unique_lock lock(mutex_);
  if (const auto found = plans_.find(key); found != plans_.end()) {
    found->second.last_use = ++uses_;
    const StepPlanPtr plan = found->second.plan;
    lock.unlock();
    return call->Attempt([&] { return planned(plan); });
  }
  lock.unlock();
  const auto registered = [self = shared_from_this(), key, call,
                           planned = std::move(planned)](const StatusOr<StepPlanPtr>& plan) {
    if (!plan.ok()) return call->Finish(plan.status());
    self->Remember(key, *plan);
    call->Attempt([&] { return planned(*plan); });
  };
  context_.pool.Post([this, key = std::move(key), call, registered] {
    call->Attempt([&] {
      HR_ASSIGN_OR_RETURN(const auto plan, planner_.Make(key.first, key.second));
      Register(plan, call->cancellation(), context_.timers, registered);
      return Status();
    });
  });
}

void MasterSession::Remember(const Key& key, const StepPlanPtr& plan) {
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

std::string MasterSession::AddPartialRun(const StepPlanPtr& plan) {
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
