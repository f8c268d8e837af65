#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "headrace/graph/partition.h"
#include "headrace/graph/placement.h"
#include "headrace/graph/prune.h"
#include "headrace/session/master/team.h"

namespace headrace::session {

// How a team runs one choice of feeds, fetches and targets. It does not change once it is
// registered.
struct Plan {
  struct Feed {
    std::optional<ops::Type> type;  // None if nothing uses it.
    ops::PartialShape shape;
    std::string op;
  };

  struct Part {
    graph::Share share;  // Its task counts in the team's peers.
    std::string handle;
  };

  // Takes its graphs off the tasks.
  ~Plan();

  TeamPtr team;
  graph::Wanted wanted;
  std::vector<Feed> feeds;
  std::vector<Part> parts;
  std::vector<std::vector<int>> needs;  // For a partial run, the feeds that each fetch depends on.
};

using PlanPtr = std::shared_ptr<const Plan>;

// A session's graph, and the plans that are made from it. Not thread-safe.
class Planner {
 public:
  Planner(TeamPtr team, graph::Graph graph, bool is_soft);

  // Returns the next version.
  StatusOr<int64_t> Extend(graph::Graph more, int64_t version);
  // It is yet to be registered.
  StatusOr<std::shared_ptr<Plan>> Make(const graph::Wanted& wanted, bool is_partial);

 private:
  const TeamPtr team_;
  const std::vector<graph::Host> hosts_;
  graph::Placer placer_;
  graph::Graph graph_;
  int64_t version_ = 0;
  int plans_made_ = 0;
};

// Sends each task its part.
void Register(const std::shared_ptr<Plan>& plan, const Cancellation& cancellation, Alarms& alarms,
              std::function<void(StatusOr<PlanPtr>)> done);

}  // namespace headrace::session
