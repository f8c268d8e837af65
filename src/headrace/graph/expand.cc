#include "headrace/graph/expand.h"

#include <algorithm>
#include <array>

#include "headrace/cluster/names.h"
#include "headrace/graph/topology.h"

namespace headrace::graph {
namespace {

using Names = std::vector<std::string>;

struct Typed {
  Endpoint source;
  Type type = Type::kFloat32;
};
using Values = std::vector<Typed>;

// What an expanded function or statement gives.
struct Expanded {
  Values values;
  Names effects;
};

StatusOr<std::string> MergeDevices(const std::string& name, const std::string& outer) {
  if (name.empty() || outer.empty()) return name + outer;
  HR_ASSIGN_OR_RETURN(const DeviceName inner_parts, DeviceName::Parse(name));
  HR_ASSIGN_OR_RETURN(const DeviceName outer_parts, DeviceName::Parse(outer));
  return inner_parts.FilledFrom(outer_parts).ToString();
}

size_t BytesOf(const Names& names) {
  size_t bytes = names.size() * sizeof(std::string);
  for (const std::string& name : names) bytes += name.size();
  return bytes;
}

// Nested calls can expand to a huge graph, so each copy is charged to the budget as it is made.
class Budget {
 public:
  Status Spend(size_t bytes) {
    spent_ += bytes;
    if (spent_ <= kFootprintMax) return {};
    return Error(StatusCode::kResourceExhausted, "a graph's nodes may take ", kFootprintMax,
                 " bytes, counting a function's at each call");
  }

 private:
  size_t spent_ = 0;
};

// Expands one node.
class Expansion {
 public:
  Expansion(Graph& graph, Node call, Budget& budget)
      : graph_(graph), call_(std::move(call)), budget_(budget), attrs_(call_.attrs) {}

  StatusOr<Expanded> Run() {
    HR_ASSIGN_OR_RETURN(const auto inputs, graph_.InputsOf(call_));
    HR_ASSIGN_OR_RETURN(const auto outputs, graph_.OutputsOf(call_));
    StatusOr<Expanded> expanded = Expand(inputs, outputs);
    HR_RETURN_IF_ERROR(AtNode(call_, attrs_.status()));
    HR_RETURN_IF_ERROR(AtNode(call_, expanded.status()));
    return expanded;
  }

 private:
  StatusOr<Expanded> Expand(const std::vector<ops::Slot>& inputs,
                            const std::vector<ops::Slot>& outputs) {
    if (inputs.size() != call_.inputs.size()) {
      return InvalidArgument("it takes ", inputs.size(), " inputs, but has ", call_.inputs.size());
    }
    Values values;
    for (size_t i = 0; i < inputs.size(); ++i) values.push_back({call_.inputs[i], inputs[i].type});
    if (!ops::FindOp(call_.op)) return Call(call_.op, values, outputs.size());
    if (call_.op.ends_with("If")) return If(values, outputs.size());
    if (call_.op.ends_with("While")) return While(values);
    return Call(attrs_.Function("f"), values, outputs.size());
  }

  Status Insert(Node node) {
    HR_RETURN_IF_ERROR(budget_.Spend(FootprintOf(node)));
    return graph_.Add(std::move(node));
  }

  // A failure is kept in `attrs_`, and after one nothing is added.
  std::string Add(const std::string& label, const char* op, std::vector<Endpoint> inputs,
                  Names controls, Attrs attrs = {}) {
    if (!attrs_.status().ok()) return "";
    std::string name = graph_.FreeName(call_.name + "/" + label);
    attrs_.Refuse(
        Insert({name, op, call_.device, std::move(inputs), std::move(controls), std::move(attrs)}));
    return name;
  }

  Typed Pass(const std::string& label, const char* op, const Typed& value, Names controls = {},
             Attrs attrs = {}) {
    attrs["T"] = Attr::Of(value.type);
    return {{Add(label, op, {value.source}, std::move(controls), std::move(attrs))}, value.type};
  }

  // Returns the outputs for a false `test` and for a true one.
  std::pair<Typed, Typed> Switch(const Typed& value, const Endpoint& test) {
    const std::string name =
        Add("switch", "Switch", {value.source, test}, {}, {{"T", Attr::Of(value.type)}});
    return {{{name, 0}, value.type}, {{name, 1}, value.type}};
  }

  Typed Merge(const Typed& one, const Typed& other) {
    return {{Add("merge", "Merge", {one.source, other.source}, {},
                 {{"T", Attr::Of(one.type)}, {"N", Attr::Int(2)}})},
            one.type};
  }

  // Picks a value to hang a control edge on. It avoids a handle, which would mean waiting for the
  // task that has the variable.
  static const Typed& Nearest(const Values& values) {
    const auto found = std::ranges::find_if(
        values, [](const Typed& value) { return value.type != Type::kResource; });
    return found == values.end() ? values.front() : *found;
  }

  StatusOr<Expanded> Call(const std::string& function, Values values, size_t output_count) {
    for (Typed& value : values) {
      value = Pass("input", "Identity", value, call_.controls);
      HR_RETURN_IF_ERROR(attrs_.status());
    }
    const Names before = values.empty() ? call_.controls : Names{Nearest(values).source.node};
    const std::string start = Add("start", "NoOp", {}, before);
    HR_ASSIGN_OR_RETURN(Expanded expanded, Inline(function, "", values, start, output_count));
    expanded.effects.push_back(start);
    for (const Typed& value : expanded.values) expanded.effects.push_back(value.source.node);
    return expanded;
  }

  StatusOr<Expanded> If(const Values& values, size_t output_count) {
    const Endpoint test = Pass("test", "ToBool", values[0], call_.controls).source;
    const auto [if_false, if_true] = Switch({test, Type::kBool}, test);
    std::array<Values, 2> inputs;
    for (const Typed& value : std::span(values).subspan(1)) {
      std::tie(inputs[0].emplace_back(), inputs[1].emplace_back()) = Switch(value, test);
    }
    std::array<Values, 2> results;
    for (const int side : {0, 1}) {
      const std::string label = side == 1 ? "then" : "else";
      const Typed taken = Pass(label, "Identity", side == 1 ? if_true : if_false);
      HR_ASSIGN_OR_RETURN(Expanded branch, Inline(attrs_.Function(label + "_branch"), label + "/",
                                                  inputs[side], taken.source.node, output_count));
      for (const Typed& value : branch.values) branch.effects.push_back(value.source.node);
      results[side] = std::move(branch.values);
      results[side].push_back(Pass(label + "_done", "Identity", taken, branch.effects));
    }
    Expanded expanded;
    for (size_t i = 0; i <= output_count; ++i)
      expanded.values.push_back(Merge(results[0][i], results[1][i]));
    expanded.effects = {expanded.values.back().source.node};
    expanded.values.pop_back();
    return expanded;
  }

  StatusOr<Expanded> While(const Values& values) {
    if (values.empty()) return InvalidArgument("a loop needs at least one variable");
    const Attrs frame = {{"frame_name", Attr::String(call_.name)},
                         {"parallel_iterations", Attr::Int(attrs_.Int("parallel_iterations", 10))}};
    Values current;
    for (const Typed& value : values) {
      const Typed entered = Pass("enter", "Enter", value, call_.controls, frame);
      HR_RETURN_IF_ERROR(attrs_.status());
      current.push_back(Merge(entered, entered));  // The second input is set below.
    }
    HR_ASSIGN_OR_RETURN(const Expanded test, Inline(attrs_.Function("cond"), "cond/", current,
                                                    Nearest(current).source.node, 1));
    const Endpoint go_on = {
        Add("go_on", "LoopCond", {Pass("test", "ToBool", test.values[0]).source}, {})};
    Expanded expanded;
    Values inputs;
    for (const Typed& value : current) {
      const auto [ended, goes_on] = Switch(value, go_on);
      expanded.values.push_back(Pass("exit", "Exit", ended));
      expanded.effects.push_back(expanded.values.back().source.node);
      inputs.push_back(goes_on);
    }
    const std::string start = Pass("body", "Identity", Nearest(inputs)).source.node;
    HR_ASSIGN_OR_RETURN(const Expanded body,
                        Inline(attrs_.Function("body"), "body/", inputs, start, values.size()));
    for (size_t i = 0; i < values.size(); ++i) {
      const Endpoint next = Pass("next", "NextIteration", body.values[i]).source;
      HR_RETURN_IF_ERROR(attrs_.status());
      graph_.node(graph_.IndexOf(current[i].source.node)).inputs[1] = next;
    }
    return expanded;
  }

  // Copies a function's body into the graph. Nodes without inputs get a control edge from `start`,
  // which puts them in the caller's loop and branch. The results wait for the function's effects.
  StatusOr<Expanded> Inline(const std::string& name, const std::string& label, const Values& inputs,
                            const std::string& start, size_t output_count) {
    HR_RETURN_IF_ERROR(attrs_.status());
    const auto found = graph_.library().find(name);
    if (found == graph_.library().end())
      return InvalidArgument("the graph has no function ", Quoted(name));
    const Function& function = *found->second;
    if (function.inputs.size() != inputs.size() || function.outputs.size() != output_count) {
      return InvalidArgument("the function ", Quoted(name), " has ", function.inputs.size(),
                             " inputs and ", function.outputs.size(), " outputs, not ",
                             inputs.size(), " and ", output_count);
    }
    names_.clear();
    for (size_t i = 0; i < inputs.size(); ++i) {
      const ops::Arg& input = function.inputs[i];
      names_[input.name] =
          Pass(label + input.name, "Identity", {inputs[i].source, *input.type}).source.node;
    }
    const int first = static_cast<int>(graph_.nodes().size());
    for (Node node : function.nodes) {
      node.name = names_[node.name] = graph_.FreeName(call_.name + "/" + label + node.name);
      HR_ASSIGN_OR_RETURN(node.device, MergeDevices(node.device, call_.device));
      HR_RETURN_IF_ERROR(Insert(std::move(node)));
    }
    for (int i = first; i < std::ssize(graph_.nodes()); ++i) {
      HR_RETURN_IF_ERROR(AtNode(graph_.node(i), Rename(graph_.node(i), start)));
    }
    Expanded expanded{.effects = function.effects};
    for (std::string& effect : expanded.effects) HR_RETURN_IF_ERROR(Rename(effect));
    if (expanded.effects.size() > 1)
      expanded.effects = {Add(label + "effects", "NoOp", {}, expanded.effects)};
    for (size_t i = 0; i < output_count; ++i) {
      Typed result{function.results[i], *function.outputs[i].type};
      HR_RETURN_IF_ERROR(Rename(result.source));
      expanded.values.push_back(Pass(label + "output", "Identity", result, expanded.effects));
    }
    return expanded;
  }

  Status Rename(std::string& name) const {
    const auto found = names_.find(name);
    if (found == names_.end()) return InvalidArgument(Quoted(name), " is not in its function");
    name = found->second;
    return budget_.Spend(name.size());
  }

  Status Rename(Endpoint& source) const {
    HR_RETURN_IF_ERROR(attrs_.status());
    HR_RETURN_IF_ERROR(Rename(source.node));
    const std::string group = std::exchange(source.group, "");
    // An op that is not supported is reported later, and only if it is needed.
    const auto outputs = graph_.OutputsOf(*graph_.Find(source.node));
    if (group.empty() || !outputs.ok()) return {};
    const auto first =
        std::ranges::find(*outputs, group, [](const ops::Slot& slot) { return slot.arg->name; });
    if (source.output >= outputs->end() - first) {
      return InvalidArgument(Quoted(source.node), " has no output ", Quoted(group), ":",
                             source.output);
    }
    source.output += static_cast<int>(first - outputs->begin());
    return {};
  }

  Status Rename(Node& node, const std::string& start) const {
    for (Endpoint& input : node.inputs) HR_RETURN_IF_ERROR(Rename(input));
    for (std::string& control : node.controls) HR_RETURN_IF_ERROR(Rename(control));
    if (node.inputs.empty() && node.controls.empty()) node.controls = {start};
    if (const auto colocated = node.attrs.find("_class"); colocated != node.attrs.end()) {
      for (std::string& target : colocated->second.strings) {
        const auto found = names_.find(target.substr(target.find('@') + 1));
        target = found == names_.end() ? "" : "loc:@" + found->second;
        HR_RETURN_IF_ERROR(budget_.Spend(target.size()));
      }
    }
    // Each copy of a function has loops of its own.
    if (const auto frame = node.attrs.find("frame_name"); frame != node.attrs.end()) {
      HR_RETURN_IF_ERROR(budget_.Spend(frame->second.strings.size() * start.size()));
      for (std::string& text : frame->second.strings) text.insert(0, start + "/");
    }
    return {};
  }

  Graph& graph_;
  const Node call_;
  Budget& budget_;
  ops::AttrReader attrs_;
  std::map<std::string, std::string> names_;  // From those of the function being inlined.
};

bool IsCall(const Graph& graph, const Node& node) {
  if (!ops::FindOp(node.op)) return graph.library().contains(node.op);
  return node.op.ends_with("If") || node.op.ends_with("While") ||
         node.op.ends_with("PartitionedCall");
}

}  // namespace

size_t FootprintOf(const Node& node) {
  size_t bytes =
      sizeof node + node.name.size() + node.op.size() + node.device.size() + BytesOf(node.controls);
  for (const Endpoint& input : node.inputs)
    bytes += sizeof input + input.node.size() + input.group.size();
  for (const auto& [name, attr] : node.attrs) {
    bytes += sizeof attr + name.size() + BytesOf(attr.strings) + std::span(attr.ints).size_bytes() +
             std::span(attr.floats).size_bytes() + std::span(attr.shapes).size_bytes() +
             std::span(attr.tensors).size_bytes();
  }
  const ops::Op* op = ops::FindOp(node.op);
  if (!op) return bytes;
  // One number can ask for many slots.
  for (const std::vector<ops::Arg>* args : {&op->inputs, &op->outputs}) {
    for (const ops::Arg& arg : *args) {
      if (arg.count_attr.empty()) continue;
      const int64_t count = ops::AttrReader(node.attrs).Int(arg.count_attr, 0);
      bytes += std::clamp<int64_t>(count, 0, ops::kSlotsMax) * sizeof(ops::Slot);
    }
  }
  return bytes;
}

Status ExpandCalls(Graph& graph) {
  Budget budget;
  for (const Node& node : graph.nodes())
    HR_RETURN_IF_ERROR(AtNode(node, budget.Spend(FootprintOf(node))));
  std::unordered_map<std::string, Values> replaced;
  std::vector<int> depths(graph.nodes().size());
  for (int i = 0; i < std::ssize(graph.nodes()); ++i) {
    if (!IsCall(graph, graph.node(i))) continue;
    if (depths[i] >= kNestingMax) {
      return AtNode(graph.node(i), InvalidArgument("calls may be nested ", kNestingMax,
                                                   " deep, and a function cannot call itself"));
    }
    HR_ASSIGN_OR_RETURN(Expanded expanded, Expansion(graph, graph.node(i), budget).Run());
    depths.resize(graph.nodes().size(), depths[i] + 1);
    replaced[graph.node(i).name] = std::move(expanded.values);
    // Function bodies that are still to be expanded look only at their own nodes' ops.
    Node& call = graph.node(i);
    call = {.name = call.name,
            .op = "NoOp",
            .device = call.device,
            .controls = std::move(expanded.effects)};
  }
  for (int i = 0; i < std::ssize(graph.nodes()); ++i) {
    for (Endpoint& input : graph.node(i).inputs) {
      const auto found = replaced.find(input.node);
      if (found != replaced.end() && input.output < std::ssize(found->second)) {
        input = found->second[input.output].source;
      }
    }
  }
  return {};
}

}  // namespace headrace::graph
