// Cuts a placed graph into one for each task.
#pragma once

#include <string>
#include <vector>

#include "headrace/graph/rendezvous.h"
#include "headrace/graph/wiring.h"

namespace headrace::graph {

struct Host {
  std::string device;
  uint64_t incarnation = 0;
  int task = 0;
};

struct Share {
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

// `places` index `hosts`. Edges between devices become _Send and _Recv nodes, as do _Retval and
// _Arg nodes. A feed goes straight to each task that needs it. The names of new nodes start with
// `label`, which must differ between a session's graphs: TensorFlow shares their kernels by name.
StatusOr<std::vector<Share>> Partition(const Graph& graph, const Wiring& wiring,
                                       const std::vector<int>& places,
                                       const std::vector<Host>& hosts, const std::string& label);

}  // namespace headrace::graph
