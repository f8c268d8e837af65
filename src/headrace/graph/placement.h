// Chooses each node's device.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "headrace/cluster/names.h"
#include "headrace/graph/wiring.h"

namespace headrace::graph {

// Places the parts of one graph. A variable stays where it was first put.
class Placer {
 public:
  // `devices` have whole names, and the first that fits is taken. If `is_soft`, a node may go to
  // another device of its task, and ties that clash are passed over.
  Placer(std::vector<DeviceName> devices, bool is_soft)
      : devices_(std::move(devices)), is_soft_(is_soft) {}

  // For each node of `part`, an index into the devices. Ties may lead to other nodes of `whole`.
  StatusOr<std::vector<int>> Place(const Graph& part, const Wiring& wiring, const Graph& whole);

 private:
  StatusOr<int> Choose(const DeviceName& wanted) const;

  const std::vector<DeviceName> devices_;
  const bool is_soft_;
  std::map<std::string, int> variables_;
};

}  // namespace headrace::graph
