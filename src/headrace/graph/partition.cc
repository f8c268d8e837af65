#include "headrace/graph/partition.h"

#include <set>

#include "absl/strings/str_replace.h"
#include "headrace/ops/tensor_proto.h"

namespace headrace::graph {
namespace {

// A constant of up to this size is copied to whoever needs it, and not sent in each step.
constexpr size_t kCopiedBytesMax = 4096;
constexpr int kControl = -1;  // As an output's number.

Attrs Typed(Type type, Attrs attrs = {}) {
  attrs["T"] = Attr::Of(type);
  return attrs;
}

Attrs ConstantFalse() {
  return {{"dtype", Attr::Of(Type::kBool)},
          {"value", Attr::Of(Tensor(DType::kBool, {}, Buffer::CopyOf({"\0", 1})))}};
}

// In memory, the copies of a function share its constants. A message would repeat each of them.
Status CheckConstants(const Subgraph& subgraph) {
  size_t bytes = 0;
  for (const Node& node : subgraph.nodes) {
    bytes += ConstantBytes(node);
    if (bytes <= ops::kMessageBytesMax) continue;
    return AtNode(node,
                  Error(StatusCode::kResourceExhausted, "a step's constants on one task may have ",
                        ops::kMessageBytesMax, " bytes, counting a function's at each call"));
  }
  return {};
}

class Partitioner {
 public:
  Partitioner(const Graph& graph, const Topology& topology, const std::vector<int>& placement,
              const std::vector<TaskDevice>& devices, const std::string& label)
      : graph_(graph),
        infos_(topology.nodes),
        frames_(topology.frames),
        placement_(placement),
        devices_(devices),
        label_(label) {}

  StatusOr<std::vector<Subgraph>> Run() {
    const std::vector<int> kept = Kept();
    std::vector<std::set<int>> members(frames_.size());
    for (const int node : kept) {
      for (int frame : {infos_[node].frame, infos_[node].output_frame}) {
        for (; frame != 0; frame = frames_[frame].parent) members[frame].insert(placement_[node]);
      }
    }
    // A loop comes after its parent.
    for (int frame = 1; frame < std::ssize(frames_); ++frame) {
      if (members[frame].size() < 2) continue;
      if (frames_[frame].loop_cond < 0) {
        return InvalidArgument("the loop ", Quoted(frames_[frame].name),
                               " spans devices, but has no LoopCond");
      }
      for (const int device : members[frame]) AddControlLoop(frame, device);
    }
    for (const int node : kept) Copy(node);
    std::vector<Subgraph> subgraphs;
    subgraphs.reserve(subgraphs_.size());
    for (auto& [task, subgraph] : subgraphs_) {
      HR_RETURN_IF_ERROR(CheckConstants(subgraph));
      subgraphs.push_back(std::move(subgraph));
    }
    return subgraphs;
  }

 private:
  const Node& NodeAt(int index) const { return graph_.nodes()[index]; }

  // Whether each device that uses the node gets its own copy: a feed, or a small constant.
  bool IsReplicated(int index) const {
    const Node& node = NodeAt(index);
    if (infos_[index].role == Role::kArg) return true;
    if (node.op != "Const" || !node.controls.empty()) return false;
    const std::optional<Tensor> value = ops::AttrReader(node.attrs).TensorAt("value");
    return value && value->ByteSize() <= kCopiedBytesMax;
  }

  // The nodes to copy. All nodes of a subgraph run, so a NoOp that nothing waits for is dropped: it
  // would only cost messages.
  std::vector<int> Kept() const {
    std::vector<int> waiters(infos_.size());
    for (const Topology::NodeInfo& info : infos_) {
      for (const int source : info.controls) ++waiters[source];
    }
    const auto is_idle = [&](int node) { return waiters[node] == 0 && NodeAt(node).op == "NoOp"; };
    std::vector<int> dropped;
    for (int node = 0; node < std::ssize(infos_); ++node) {
      if (is_idle(node)) dropped.push_back(node);
    }
    for (size_t i = 0; i < dropped.size(); ++i) {
      for (const int source : infos_[dropped[i]].controls) {
        --waiters[source];
        if (is_idle(source)) dropped.push_back(source);
      }
    }
    std::vector<int> kept;
    for (int node = 0; node < std::ssize(infos_); ++node) {
      if (!is_idle(node) && !IsReplicated(node)) kept.push_back(node);
    }
    return kept;
  }

  Subgraph& SubgraphOf(int device) {
    Subgraph& subgraph = subgraphs_[devices_[device].task];
    subgraph.task = devices_[device].task;
    return subgraph;
  }

  std::string NewName() { return graph_.FreeName(absl::StrCat(label_, "/", ++last_name_, "_")); }

  std::string Add(int device, Node node) {
    if (node.name.empty()) node.name = NewName();
    node.device = devices_[device].device;
    node.attrs.erase("_class");
    return SubgraphOf(device).nodes.emplace_back(std::move(node)).name;
  }

  DeviceEdge Between(int from, int to) {
    return {devices_[from].device, devices_[from].incarnation, devices_[to].device,
            absl::StrCat("edge_", ++last_name_)};
  }

  DeviceEdge OpenPort(int node, int device, std::vector<Subgraph::Port>& ports) {
    DeviceEdge edge = Between(device, device);
    edge.client_terminated = true;
    // Errors name a fetch by this part of its key.
    for (const Endpoint& fetched : NodeAt(node).inputs) {
      edge.name =
          absl::StrCat(absl::StrReplaceAll(fetched.ToString(), {{";", "_"}}), "#", last_name_);
    }
    ports.push_back(
        {static_cast<int>(ops::AttrReader(NodeAt(node).attrs).Int("index")), edge.Key()});
    return edge;
  }

  std::string AddReceiver(int device, const DeviceEdge& edge, Type type, int frame) {
    Node node{.op = "_Recv", .attrs = edge.ToAttrs()};
    node.attrs["tensor_type"] = Attr::Of(type);
    if (frame != 0) node.controls = {control_loops_.at({frame, device})};
    return Add(device, std::move(node));
  }

  // Gives a device a small loop that iterates in step with the real one. Its Merge runs once in
  // every iteration, including the last, so a control edge from it makes each _Recv do the same.
  void AddControlLoop(int frame, int device) {
    const Topology::Frame& loop = frames_[frame];
    // The parent loop spans these devices too, so it already has a control loop on each.
    const std::string start = loop.parent == 0
                                  ? Add(device, {.op = "Const", .attrs = ConstantFalse()})
                                  : control_loops_.at({loop.parent, device});
    const std::string enter = Add(
        device, {.op = "Enter",
                 .inputs = {{start}},
                 .attrs = Typed(Type::kBool,
                                {{"frame_name", Attr::String(loop.name)},
                                 {"parallel_iterations", Attr::Int(loop.parallel_iterations)}})});
    const std::string next = NewName();
    const std::string merge = control_loops_[{frame, device}] =
        Add(device, {.op = "Merge",
                     .inputs = {{enter}, {next}},
                     .attrs = Typed(Type::kBool, {{"N", Attr::Int(2)}})});
    const std::string fork = Add(device, {.op = "Switch",
                                          .inputs = {{merge}, InputOn({loop.loop_cond, 0}, device)},
                                          .attrs = Typed(Type::kBool)});
    Add(device,
        {.name = next, .op = "NextIteration", .inputs = {{fork, 1}}, .attrs = Typed(Type::kBool)});
  }

  // The output on `device` that has the value of `output`: itself, a copy, or a _Recv.
  Endpoint InputOn(OutputRef output, int device) {
    const bool is_replicated = IsReplicated(output.node);
    if (is_replicated) output.output = 0;
    if (!is_replicated && placement_[output.node] == device)
      return {NodeAt(output.node).name, output.output};
    const auto [found, is_new] = inputs_.try_emplace({output, device});
    if (is_new)
      found->second = is_replicated ? Replicate(output.node, device) : AddSendRecv(output, device);
    return {found->second};
  }

  std::string Replicate(int index, int device) {
    if (infos_[index].role == Role::kArg) {
      return AddReceiver(device, OpenPort(index, device, SubgraphOf(device).feeds),
                         infos_[index].outputs[0].type, 0);
    }
    Node copy = NodeAt(index);
    if (device != placement_[index]) copy.name.clear();
    return Add(device, std::move(copy));
  }

  std::string AddSendRecv(OutputRef output, int device) {
    const int from = placement_[output.node];
    const bool is_control = output.output == kControl;
    const Type type = is_control ? Type::kBool : infos_[output.node].outputs[output.output].type;
    Endpoint source{NodeAt(output.node).name, output.output};
    if (is_control)
      source = {Add(from, {.op = "Const", .controls = {source.node}, .attrs = ConstantFalse()})};
    const DeviceEdge edge = Between(from, device);
    Add(from, {.op = "_Send", .inputs = {source}, .attrs = Typed(type, edge.ToAttrs())});
    const std::string receiver = AddReceiver(device, edge, type, infos_[output.node].output_frame);
    // A receiver's control edges are alive even if its value is dead.
    return is_control
               ? Add(device, {.op = "Identity", .inputs = {{receiver}}, .attrs = Typed(type)})
               : receiver;
  }

  void Copy(int index) {
    const int device = placement_[index];
    const Topology::NodeInfo& info = infos_[index];
    Node node = NodeAt(index);
    for (size_t i = 0; i < info.sources.size(); ++i)
      node.inputs[i] = InputOn(info.sources[i], device);
    for (size_t i = 0; i < info.controls.size(); ++i)
      node.controls[i] = InputOn({info.controls[i], kControl}, device).node;
    if (info.role == Role::kRetval) {
      node = {.op = "_Send",
              .inputs = node.inputs,
              .attrs = Typed(info.inputs[0].type,
                             OpenPort(index, device, SubgraphOf(device).fetches).ToAttrs())};
    }
    Add(device, std::move(node));
  }

  const Graph& graph_;
  const std::vector<Topology::NodeInfo>& infos_;
  const std::vector<Topology::Frame>& frames_;
  const std::vector<int>& placement_;
  const std::vector<TaskDevice>& devices_;
  const std::string& label_;
  int last_name_ = 0;
  std::map<int, Subgraph> subgraphs_;                         // By task.
  std::map<std::pair<int, int>, std::string> control_loops_;  // By frame and device.
  std::map<std::pair<OutputRef, int>, std::string> inputs_;   // By output and device.
};

}  // namespace

StatusOr<std::vector<Subgraph>> Partition(const Graph& graph, const Topology& topology,
                                          const std::vector<int>& placement,
                                          const std::vector<TaskDevice>& devices,
                                          const std::string& label) {
  return Partitioner(graph, topology, placement, devices, label).Run();
}

}  // namespace headrace::graph
