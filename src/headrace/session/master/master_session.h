#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "headrace/session/master/step.h"

namespace headrace::session {

// A client's graph, and what the master keeps to run it again quickly. Thread-safe.
class MasterSession : public std::enable_shared_from_this<MasterSession> {
 public:
  struct Callable {
    StepPlanPtr plan;
    tf::RunOptions options;
  };

  using Planned = std::function<Status(const StepPlanPtr&)>;

  MasterSession(const ServerContext& context, WorkerGroupPtr group, const tf::Config& config,
                graph::Graph graph);

  const WorkerGroupPtr& group() const { return group_; }
  // The timeout of a step that sets none. Zero: no limit.
  int64_t timeout_ms() const { return timeout_ms_; }

  StepPlanner& planner() { return planner_; }
  // Calls `planned`: at once if the plan is cached, or else when it has been made and registered.
  // If planning or `planned` fails, so does `call`.
  void WithPlan(graph::Signature signature, bool is_partial, const ServerCallPtr& call,
                Planned planned);

  StatusOr<int64_t> AddCallable(Callable callable);
  StatusOr<Callable> FindCallable(int64_t handle);
  void RemoveCallable(int64_t handle);

  // If too many are open, the oldest is abandoned.
  std::string AddPartialRun(const StepPlanPtr& plan);
  StatusOr<std::shared_ptr<PartialRun>> FindPartialRun(const std::string& handle);
  void RemovePartialRun(const std::string& handle);

 private:
  using Key = std::pair<graph::Signature, bool>;

  struct Known {
    StepPlanPtr plan;
    uint64_t last_use = 0;
  };

  void Remember(const Key& key, const StepPlanPtr& plan);

  const ServerContext& context_;
  const WorkerGroupPtr group_;
  const int64_t timeout_ms_;
  StepPlanner planner_;

  std::mutex mutex_;  // Guards all below. No plan is dropped while it is held.
  uint64_t uses_ = 0;
  std::map<Key, Known> plans_;
  int64_t next_callable_ = 0;
  std::map<int64_t, Callable> callables_;
  int64_t next_partial_run_ = 0;
  std::map<int64_t, std::shared_ptr<PartialRun>> partial_runs_;
};

}  // namespace headrace::session
