#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "headrace/graph/partition.h"
#include "headrace/graph/placement.h"
#include "headrace/graph/prune.h"
#include "headrace/session/master/worker_group.h"

namespace headrace::session {

// How a session's tasks run one signature: a subgraph for each task. Immutable once registered.
struct StepPlan {
  struct Feed {
    std::optional<ops::Type> type;  // None if nothing uses it.
    ops::PartialShape shape;
    std::string op;
  };

  struct Part {
    graph::Subgraph subgraph;  // Its `task` indexes the group's peers.
    std::string handle;
  };

  // Deregisters its subgraphs from the tasks.
  ~StepPlan();

  WorkerGroupPtr group;
  graph::Signature signature;
  std::vector<Feed> feeds;
  std::vector<Part> parts;
  std::vector<std::vector<int>> needs;  // For a partial run, the feeds that each fetch depends on.
};

using StepPlanPtr = std::shared_ptr<const StepPlan>;

// A session's graph, from which it makes plans. Thread-safe.
class StepPlanner {
 public:
  StepPlanner(WorkerGroupPtr group, graph::Graph graph, bool is_soft);

  // Adds nodes to the graph, and returns its next version. Waits while a plan is being made.
  StatusOr<int64_t> Extend(graph::Graph more, int64_t version);
  // The result must be passed to Register before it can run.
  StatusOr<std::shared_ptr<StepPlan>> Make(const graph::Signature& signature, bool is_partial);

 private:
  const WorkerGroupPtr group_;
  const std::vector<graph::TaskDevice> devices_;
  std::mutex mutex_;  // Guards all below.
  graph::Placer placer_;
  graph::Graph graph_;
  int64_t version_ = 0;
  int plans_made_ = 0;
};

// Sends each task its part.
void Register(const std::shared_ptr<StepPlan>& plan, const Cancellation& cancellation,
              TimerQueue& timers, std::function<void(StatusOr<StepPlanPtr>)> done);

}  // namespace headrace::session
