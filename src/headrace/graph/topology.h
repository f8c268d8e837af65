// The result of checking a graph: its edges by node index, their types, and its loops.
#pragma once

#include <string>
#include <vector>

#include "headrace/graph/graph.h"

namespace headrace::graph {

// How a node takes part in the flow of values.
enum class Role {
  kCompute,
  kSwitch,
  kMerge,
  kEnter,          // Into a loop's first iteration.
  kEnterConstant,  // Into each of them.
  kExit,
  kNextIteration,
  kLoopCond,
  kTrigger,  // Runs even if its inputs are dead.
  kSend,
  kRecv,
  kArg,
  kRetval,
};

Role RoleOf(const Node& node);

struct OutputRef {
  auto operator<=>(const OutputRef&) const = default;

  int node = 0;
  int output = 0;
};

struct Topology {
  struct NodeInfo {
    const ops::Op* op = nullptr;
    Role role = Role::kCompute;
    std::vector<ops::Slot> inputs;
    std::vector<ops::Slot> outputs;
    std::vector<OutputRef> sources;  // One for each input.
    std::vector<int> controls;
    int frame = 0;         // Where it runs.
    int output_frame = 0;  // Where its consumers do.
  };

  // A loop. Frame 0 is everything outside all loops.
  struct Frame {
    std::string name;
    int parent = 0;
    int depth = 0;
    int parallel_iterations = 1;
    int loop_cond = -1;  // -1 on a task that has the loop but not its LoopCond.
  };

  // Whether the edge closes a loop.
  bool IsBackEdge(int source, int target) const {
    return nodes[source].role == Role::kNextIteration && nodes[target].role == Role::kMerge;
  }

  std::vector<NodeInfo> nodes;  // In the graph's order.
  std::vector<Frame> frames;
};

inline constexpr int kNestingMax = 64;  // Of loops, and of calls.

// For a graph whose calls have been expanded. Refuses, by the node's name: an op that is not
// supported, a missing input, a wrong type, a cycle that is no loop, and an edge between loops.
StatusOr<Topology> Analyze(const Graph& graph);

}  // namespace headrace::graph
