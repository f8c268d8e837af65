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
    PlanPtr plan;
    tf::RunOptions options;
  };

  using Planned = std::function<Status(const PlanPtr&)>;

  MasterSession(const Facilities& facilities, TeamPtr team, const tf::Config& config,
                graph::Graph graph);

  const TeamPtr& team() const { return team_; }
  // For a step that sets none. Zero is none.
  int64_t timeout_ms() const { return timeout_ms_; }

  // It waits while a plan is being made.
  StatusOr<int64_t> Extend(graph::Graph more, int64_t version);
  // Calls `planned`: now if the plan is known, and else once it is made and registered. If either
  // fails, so does the exchange.
  void WithPlan(graph::Wanted wanted, bool is_partial, const ExchangePtr& exchange,
                Planned planned);

  StatusOr<int64_t> AddCallable(Callable callable);
  StatusOr<Callable> FindCallable(int64_t handle);
  void RemoveCallable(int64_t handle);

  // If too many are open, the oldest is abandoned.
  std::string AddPartialRun(const PlanPtr& plan);
  StatusOr<std::shared_ptr<PartialRun>> FindPartialRun(const std::string& handle);
  void RemovePartialRun(const std::string& handle);

 private:
  using Key = std::pair<graph::Wanted, bool>;

  struct Known {
    PlanPtr plan;
    uint64_t last_use = 0;
  };

  void Remember(const Key& key, const PlanPtr& plan);

  const Facilities& facilities_;
  const TeamPtr team_;
  const int64_t timeout_ms_;
  std::mutex planner_mutex_;
  Planner planner_;  // Guarded by planner_mutex_.

  std::mutex mutex_;  // Guards all below. No plan is dropped while it is held.
  uint64_t uses_ = 0;
  std::map<Key, Known> plans_;
  int64_t next_callable_ = 0;
  std::map<int64_t, Callable> callables_;
  int64_t next_partial_run_ = 0;
  std::map<int64_t, std::shared_ptr<PartialRun>> partial_runs_;
};

}  // namespace headrace::session
