// A compiled graph, which is ready to run on one device.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

#include "headrace/graph/rendezvous.h"
#include "headrace/graph/topology.h"

namespace headrace::graph {

// A device, and the stateful kernels that all graphs on it share. Thread-safe.
class DeviceContext {
 public:
  // Keeps `variables` for the device, whose pool and allocator must outlive all runs.
  DeviceContext(ops::Device device, std::shared_ptr<ops::Variables> variables);

  const ops::Device& device() const { return device_; }
  StatusOr<ops::Kernel> KernelFor(const Node& node, const ops::Op& op);

 private:
  const std::shared_ptr<ops::Variables> variables_;
  ops::Device device_;
  std::mutex mutex_;
  // By the node's name and op. Guarded by mutex_.
  std::map<std::pair<std::string, std::string>, std::shared_ptr<ops::Kernel>> kept_;
};

// Any number of runs may share one Executable.
struct Executable {
  struct Edge {
    int target = 0;
    int input = -1;  // -1 for a control edge.
    int output = -1;
    bool is_last = false;  // No later edge needs that output.
  };

  struct Instruction {
    std::string name;
    Topology::NodeInfo info;
    ops::Kernel kernel;
    std::vector<Edge> edges;
    // Its index among its frame's nodes, and its first input's index among the frame's inputs.
    int position = 0;
    int first_input = 0;
    int forward_inputs = 0;  // Those that do not close a loop.
    int64_t index = 0;       // Of an _Arg or a _Retval.
    DeviceEdge edge;         // Of a _Send or a _Recv, as is the prefix.
    std::string key_prefix;
    // Its recent time and input size, from which a run decides whether to hand it to the pool.
    mutable std::atomic<int64_t> nanoseconds = 0;
    mutable std::atomic<size_t> input_bytes = 0;
  };

  struct Frame : Topology::Frame {
    std::vector<int> nodes;
    std::vector<int> exits;
    int inputs = 0;
    int enters = 0;
  };

  // For a graph whose calls have been expanded. An error names its node.
  static StatusOr<std::shared_ptr<const Executable>> Compile(
      const Graph& graph, std::shared_ptr<DeviceContext> device_context);

  std::shared_ptr<DeviceContext> device_context;
  std::deque<Instruction> instructions;  // In the graph's order.
  std::vector<Frame> frames;
  std::vector<int> roots;
};

}  // namespace headrace::graph
