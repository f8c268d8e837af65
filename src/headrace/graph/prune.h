// The part of a graph that one run needs.
#pragma once

#include <string>
#include <vector>

#include "headrace/graph/graph.h"

namespace headrace::graph {

struct Wanted {
  auto operator<=>(const Wanted&) const = default;

  std::vector<std::string> feeds;    // Outputs whose values the caller gives.
  std::vector<std::string> fetches;  // Outputs whose values it gets.
  std::vector<std::string> targets;  // Nodes that must run.
};

// Copies what is needed, and expands its calls. Each feed that is used becomes an _Arg node and
// each fetch a _Retval node, whose attr `index` counts in `wanted`. An _Arg has the attr `shape` of
// the placeholder that it replaces.
StatusOr<Graph> Prune(const Graph& whole, const Wanted& wanted);

}  // namespace headrace::graph
