// Graphs, to and from TensorFlow's messages.
#pragma once

#include "headrace/graph/graph.h"
#include "headrace/proto/graph.pb.h"

namespace headrace::graph {

// Refuses what is malformed, by the node's name. Ops and inputs are not looked up.
StatusOr<Graph> DecodeGraph(const tf::Graph& message);

// Functions are not written: a graph's calls are expanded before it is sent on.
void EncodeNodes(std::span<const Node> nodes, tf::Graph& message);

}  // namespace headrace::graph
