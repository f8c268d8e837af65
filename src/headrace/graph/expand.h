#pragma once

#include "headrace/graph/graph.h"

namespace headrace::graph {

// Replaces each call by its function's body, each If by switches and merges, and each While by a
// loop of those, so that their parts can run on different tasks. A NoOp keeps the name of what was
// replaced, and runs when that has ended.
Status ExpandCalls(Graph& graph);

}  // namespace headrace::graph
