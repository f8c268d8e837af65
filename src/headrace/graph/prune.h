// The part of a graph that one run needs.
#pragma once

#include <string>
#include <vector>

#include "headrace/graph/graph.h"

namespace headrace::graph {

// What a step feeds, fetches and runs.
struct Signature {
  auto operator<=>(const Signature&) const = default;

  std::vector<std::string> feeds;    // Outputs whose values the caller gives.
  std::vector<std::string> fetches;  // Outputs whose values it gets.
  std::vector<std::string> targets;  // Nodes that must run.
};

// Copies the nodes that `signature` needs, and expands their calls. Each feed that is used becomes
// an _Arg node, and each fetch a _Retval node. Their attr `index` is the position in `signature`.
// An _Arg has the attr `shape` of the placeholder that it replaces.
StatusOr<Graph> Prune(const Graph& whole, const Signature& signature);

}  // namespace headrace::graph
