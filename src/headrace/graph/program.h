// A graph that is ready to run on one device.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

#include "headrace/graph/rendezvous.h"
#include "headrace/graph/wiring.h"

namespace headrace::graph {

// A device, and the kernels that keep state between the graphs that run there. Thread-safe.
class Site {
 public:
  // Keeps `variables` for the device, whose pool and allocator must outlive all runs.
  Site(ops::Device device, std::shared_ptr<ops::Variables> variables);

  const ops::Device& device() const { return device_; }
  StatusOr<ops::Kernel> KernelFor(const Node& node, const ops::Op& op);

 private:
  const std::shared_ptr<ops::Variables> variables_;
  ops::Device device_;
  std::mutex mutex_;
  // By the node's name and op. Guarded by mutex_.
  std::map<std::pair<std::string, std::string>, std::shared_ptr<ops::Kernel>> kept_;
};

// Any number of runs may share it.
struct Program {
  struct Edge {
    int target = 0;
    int input = -1;  // -1 for a control edge.
    int output = -1;
    bool is_last = false;  // No later edge needs that output.
  };

  struct Instruction {
    std::string name;
    Wiring::Facts facts;
    ops::Kernel kernel;
    std::vector<Edge> edges;
    // Its place among its frame's nodes, and its first input's among all of theirs.
    int position = 0;
    int first_input = 0;
    int forward_inputs = 0;  // Those that do not close a loop.
    int64_t index = 0;       // Of an _Arg or a _Retval.
    Crossing crossing;       // Of a _Send or a _Recv, as is the prefix.
    std::string key_prefix;
    // What it has cost of late, by which a run decides whether it deserves a thread.
    mutable std::atomic<int64_t> nanoseconds = 0;
    mutable std::atomic<size_t> input_bytes = 0;
  };

  struct Frame : Wiring::Frame {
    std::vector<int> nodes;
    std::vector<int> exits;
    int inputs = 0;
    int enters = 0;
  };

  // For a graph whose calls have been expanded. An error names its node.
  static StatusOr<std::shared_ptr<const Program>> Compile(const Graph& graph,
                                                          std::shared_ptr<Site> site);

  std::shared_ptr<Site> site;
  std::deque<Instruction> instructions;  // In the graph's order.
  std::vector<Frame> frames;
  std::vector<int> roots;
};

}  // namespace headrace::graph
