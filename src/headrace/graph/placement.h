// Chooses each node's device.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "headrace/cluster/names.h"
#include "headrace/graph/topology.h"

namespace headrace::graph {

// Places the pruned graphs of one session. A variable stays on the device that it first got.
class Placer {
 public:
  // `devices` have full names, and a node gets the first that matches. If `is_soft`, a node may go
  // to another device of its task, and conflicting colocation constraints are ignored.
  Placer(std::vector<DeviceName> devices, bool is_soft)
      : devices_(std::move(devices)), is_soft_(is_soft) {}

  // Returns an index into `devices` for each node of `part`. Colocation constraints may refer to
  // other nodes of `whole`.
  StatusOr<std::vector<int>> Place(const Graph& part, const Topology& topology, const Graph& whole);

 private:
  StatusOr<int> Choose(const DeviceName& wanted) const;

  const std::vector<DeviceName> devices_;
  const bool is_soft_;
  std::map<std::string, int> variables_;
};

}  // namespace headrace::graph
