#pragma once

#include "headrace/graph/graph.h"

namespace headrace::graph {

// The limit on the sum of FootprintOf over a graph's nodes, once its calls are expanded.
inline constexpr size_t kFootprintMax = size_t{2} << 30;

// About how much memory each compiled copy of the node takes. Copies share its tensors.
size_t FootprintOf(const Node& node);

// Replaces each call by its function's body, each If by switches and merges, and each While by a
// loop of those, so that their parts can run on different tasks. A NoOp keeps the name of what was
// replaced, and runs when that has ended. ResourceExhausted past kFootprintMax.
Status ExpandCalls(Graph& graph);

}  // namespace headrace::graph
