// Cuts a placed graph into one subgraph for each task.
#pragma once

#include <string>
#include <vector>

#include "headrace/graph/rendezvous.h"
#include "headrace/graph/topology.h"

namespace headrace::graph {

struct TaskDevice {
  std::string device;
  uint64_t incarnation = 0;
  int task = 0;
};

struct Subgraph {
  // The caller sends a feed, or receives a fetch, under this key.
  struct Port {
    int index = 0;
    std::string key;
  };

  int task = 0;
  std::vector<Node> nodes;
  std::vector<Port> feeds;
  std::vector<Port> fetches;
};

// `placement` has an index into `devices` for each node. Edges between devices become _Send and
// _Recv nodes, as do _Retval and _Arg nodes. A feed goes straight to each task that needs it. The
// names of new nodes start with `label`, which must differ between a session's graphs, because
// TensorFlow shares their kernels by name.
StatusOr<std::vector<Subgraph>> Partition(const Graph& graph, const Topology& topology,
                                          const std::vector<int>& placement,
                                          const std::vector<TaskDevice>& devices,
                                          const std::string& label);

}  // namespace headrace::graph
