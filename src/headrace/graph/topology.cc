#include "headrace/graph/topology.h"

#include <algorithm>

namespace headrace::graph {
namespace {

using NodeInfo = Topology::NodeInfo;

constexpr int64_t kParallelIterationsMax = 1024;

// Lists all the ops that are neither supported nor functions, with a node of each.
Status CheckSupported(const Graph& graph) {
  std::map<std::string, const Node*> unsupported;
  for (const Node& node : graph.nodes()) {
    if (!ops::FindOp(node.op) && !graph.library().contains(node.op))
      unsupported.emplace(node.op, &node);
  }
  if (unsupported.empty()) return {};
  std::string list;
  for (const auto& [op, node] : unsupported) {
    absl::StrAppend(&list, list.empty() ? "" : ", ", op, " (at {{node ", node->name, "}})");
  }
  return Error(StatusCode::kUnimplemented,
               "this run needs ops that Headrace does not support: ", list);
}

class Analysis {
 public:
  explicit Analysis(const Graph& graph) : graph_(graph), nodes_(graph.nodes()) {
    topology_.nodes.resize(nodes_.size());
    topology_.frames.emplace_back();
  }

  StatusOr<Topology> Run() {
    HR_RETURN_IF_ERROR(CheckSupported(graph_));
    for (size_t i = 0; i < nodes_.size(); ++i)
      HR_RETURN_IF_ERROR(Describe(nodes_[i], topology_.nodes[i]));
    for (size_t i = 0; i < nodes_.size(); ++i) {
      HR_RETURN_IF_ERROR(AtNode(nodes_[i], Connect(nodes_[i], topology_.nodes[i])));
    }
    HR_ASSIGN_OR_RETURN(const std::vector<int> order, Sort());
    for (const int node : order) HR_RETURN_IF_ERROR(AtNode(nodes_[node], AssignFrame(node)));
    for (const int node : order) HR_RETURN_IF_ERROR(AtNode(nodes_[node], CheckFrames(node)));
    return std::move(topology_);
  }

 private:
  Status Describe(const Node& node, NodeInfo& info) const {
    info.op = ops::FindOp(node.op);
    info.role = RoleOf(node);
    if (!info.op || (info.role == Role::kCompute && !info.op->spec.make)) {
      return AtNode(node, InvalidArgument("this call has not been expanded"));
    }
    for (const auto& [name, attr] : node.attrs) HR_RETURN_IF_ERROR(AtNode(node, attr.unreadable));
    HR_ASSIGN_OR_RETURN(info.inputs, graph_.InputsOf(node));
    HR_ASSIGN_OR_RETURN(info.outputs, graph_.OutputsOf(node));
    return {};
  }

  StatusOr<int> Source(const std::string& name) const {
    const int index = graph_.IndexOf(name);
    if (index < 0) return InvalidArgument("its input ", Quoted(name), " is not in the graph");
    return index;
  }

  Status Connect(const Node& node, NodeInfo& info) const {
    if (node.inputs.size() != info.inputs.size()) {
      return InvalidArgument("it takes ", info.inputs.size(), " inputs, but has ",
                             node.inputs.size());
    }
    if (info.role == Role::kMerge && node.inputs.empty())
      return InvalidArgument("it has no inputs");
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Endpoint& input = node.inputs[i];
      HR_ASSIGN_OR_RETURN(const int source, Source(input.node));
      const std::vector<ops::Slot>& outputs = topology_.nodes[source].outputs;
      const ops::Slot& wanted = info.inputs[i];
      const auto refuse = [&](const auto&... why) {
        return InvalidArgument("its input '", wanted.arg->name, "' is ", Quoted(input.ToString()),
                               why...);
      };
      if (input.output >= std::ssize(outputs) || !input.group.empty()) {
        return refuse(", but that node has ", outputs.size(), " outputs");
      }
      if (outputs[input.output].type != wanted.type) {
        return refuse(" of type ", TypeName(outputs[input.output].type), ", but must be of type ",
                      TypeName(wanted.type));
      }
      if (wanted.is_ref && !outputs[input.output].is_ref) return refuse(", but must be a variable");
      info.sources.push_back({source, input.output});
    }
    for (const std::string& control : node.controls) {
      HR_ASSIGN_OR_RETURN(info.controls.emplace_back(), Source(control));
    }
    return {};
  }

  std::vector<int> Before(int node, bool with_back_edges = false) const {
    std::vector<int> before = topology_.nodes[node].controls;
    for (const OutputRef& source : topology_.nodes[node].sources) {
      if (with_back_edges || !topology_.IsBackEdge(source.node, node))
        before.push_back(source.node);
    }
    return before;
  }

  StatusOr<std::vector<int>> Sort() const {
    std::vector<std::vector<int>> after(nodes_.size());
    std::vector<size_t> waiting(nodes_.size());
    std::vector<int> order;
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      const std::vector<int> before = Before(node);
      for (const int source : before) after[source].push_back(node);
      waiting[node] = before.size();
      if (before.empty()) order.push_back(node);
    }
    for (size_t i = 0; i < order.size(); ++i) {
      for (const int next : after[order[i]]) {
        if (--waiting[next] == 0) order.push_back(next);
      }
    }
    if (order.size() == nodes_.size()) return order;
    // Walking back from any unsorted node must reach one that is on a cycle.
    int node = static_cast<int>(std::ranges::max_element(waiting) - waiting.begin());
    for (std::vector<bool> seen(nodes_.size()); !seen[node];) {
      seen[node] = true;
      const std::vector<int> before = Before(node);
      node = *std::ranges::find_if(before, [&](int source) { return waiting[source] > 0; });
    }
    return AtNode(nodes_[node], InvalidArgument("it is on a cycle, and so depends on itself"));
  }

  Status AssignFrame(int node) {
    NodeInfo& info = topology_.nodes[node];
    const std::vector<int> before = Before(node);
    info.output_frame = info.frame = before.empty() ? 0 : topology_.nodes[before[0]].output_frame;
    switch (info.role) {
      case Role::kEnter:
      case Role::kEnterConstant: {
        HR_ASSIGN_OR_RETURN(info.output_frame, Enter(nodes_[node], info.frame));
        return {};
      }
      case Role::kExit:
        info.output_frame = topology_.frames[info.frame].parent;
        [[fallthrough]];
      case Role::kNextIteration:
        return info.frame == 0 ? InvalidArgument("it is not in a loop") : Status();
      case Role::kLoopCond:
        topology_.frames[info.frame].loop_cond = node;
        return {};
      case Role::kRetval:
        if (info.frame == 0) return {};
        return AtNode(nodes_[before[0]], InvalidArgument("it is in a loop, and cannot be fetched"));
      default:
        return {};
    }
  }

  StatusOr<int> Enter(const Node& node, int parent) {
    ops::AttrReader attrs(node.attrs);
    const std::string name = attrs.String("frame_name");
    const int64_t parallel =
        std::clamp<int64_t>(attrs.Int("parallel_iterations", 10), 1, kParallelIterationsMax);
    HR_RETURN_IF_ERROR(attrs.status());
    const auto [found, is_new] = frames_.emplace(name, topology_.frames.size());
    if (is_new) {
      const int depth = topology_.frames[parent].depth + 1;
      if (depth > kNestingMax) return InvalidArgument("loops may be nested ", kNestingMax, " deep");
      topology_.frames.push_back({name, parent, depth, static_cast<int>(parallel)});
    } else if (topology_.frames[found->second].parent != parent) {
      return InvalidArgument("the loop ", Quoted(name), " is entered from two different loops");
    }
    return found->second;
  }

  Status CheckFrames(int node) const {
    const auto describe = [&](int frame) {
      return frame == 0 ? "no loop" : "the loop " + Quoted(topology_.frames[frame].name);
    };
    const int frame = topology_.nodes[node].frame;
    for (const int source : Before(node, true)) {
      const int other = topology_.nodes[source].output_frame;
      if (other == frame) continue;
      return InvalidArgument("it is in ", describe(frame), ", but its input ",
                             Quoted(nodes_[source].name), " is in ", describe(other));
    }
    return {};
  }

  const Graph& graph_;
  std::span<const Node> nodes_;
  Topology topology_;
  std::map<std::string, int> frames_;
};

}  // namespace

Role RoleOf(const Node& node) {
  static const auto* const roles =
      new std::map<std::string, Role>{{"Switch", Role::kSwitch},
                                      {"RefSwitch", Role::kSwitch},
                                      {"Merge", Role::kMerge},
                                      {"Enter", Role::kEnter},
                                      {"RefEnter", Role::kEnter},
                                      {"Exit", Role::kExit},
                                      {"LoopCond", Role::kLoopCond},
                                      {"NextIteration", Role::kNextIteration},
                                      {"_Send", Role::kSend},
                                      {"_HostSend", Role::kSend},
                                      {"_Recv", Role::kRecv},
                                      {"_HostRecv", Role::kRecv},
                                      {"_Arg", Role::kArg},
                                      {"_Retval", Role::kRetval},
                                      {"ControlTrigger", Role::kTrigger}};
  const auto found = roles->find(node.op);
  const Role role = found == roles->end() ? Role::kCompute : found->second;
  const bool is_constant =
      role == Role::kEnter && ops::AttrReader(node.attrs).Bool("is_constant", false);
  return is_constant ? Role::kEnterConstant : role;
}

StatusOr<Topology> Analyze(const Graph& graph) { return Analysis(graph).Run(); }

}  // namespace headrace::graph
