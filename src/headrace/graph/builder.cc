#include "headrace/graph/builder.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "headrace/graph/topology.h"
#include "headrace/ops/op.h"
#include "headrace/ops/tensor_proto.h"

namespace headrace::graph {
namespace {

// TensorFlow's rule. Its master refuses a whole graph for one name that breaks it.
Status CheckName(std::string_view name) {
  const auto may_start = [](char c) { return absl::ascii_isalnum(c) || c == '.'; };
  const auto may_follow = [&](char c) { return may_start(c) || c == '_' || c == '/' || c == '-'; };
  if (!name.empty() && may_start(name[0]) && std::ranges::all_of(name, may_follow)) return {};
  return InvalidArgument(Quoted(name),
                         " cannot name a node: use letters, digits and dots, and after the first "
                         "of them also _, / and -");
}

StatusOr<ops::Slot> SlotAt(const Graph& graph, const Endpoint& output) {
  const Node* node = graph.Find(output.node);
  if (!node) return InvalidArgument(Quoted(output.node), " is not in the graph");
  HR_ASSIGN_OR_RETURN(const std::vector<ops::Slot> slots, graph.OutputsOf(*node));
  if (output.output >= 0 && output.output < std::ssize(slots)) return slots[output.output];
  return InvalidArgument("there is no ", Quoted(output.ToString()), ": that node has ",
                         slots.size(), " outputs");
}

// An op on a variable takes the variable's type from its attr "dtype" or "T".
void InferFromVariable(const Node& source, const ops::Op& op, Attrs& attrs) {
  const auto held = source.attrs.find("dtype");
  if (source.op != "VarHandleOp" || held == source.attrs.end()) return;
  for (const std::vector<ops::Arg>* args : {&op.inputs, &op.outputs}) {
    for (const ops::Arg& arg : *args) {
      if (arg.type_attr == "dtype" || arg.type_attr == "T") {
        attrs.try_emplace(arg.type_attr, held->second);
      }
    }
  }
}

// Gives `node` one argument of its op, and those attrs that follow from it and are not yet set.
Status Connect(const Graph& graph, const ops::Op& op, const ops::Arg& arg,
               const Builder::Input& input, Node& node) {
  if (input.is_list != (arg.is_list || !arg.count_attr.empty())) {
    return InvalidArgument(input.is_list ? "must be one output, not a list" : "must be a list");
  }
  std::vector<ops::Slot> given;
  Attr types{.kind = Attr::Kind::kType, .is_list = true};
  for (const Endpoint& output : input.outputs) {
    HR_ASSIGN_OR_RETURN(given.emplace_back(), SlotAt(graph, output));
    types.ints.push_back(static_cast<int64_t>(given.back().type));
    if (arg.type == Type::kResource) InferFromVariable(*graph.Find(output.node), op, node.attrs);
    node.inputs.push_back(output);
  }
  if (!arg.count_attr.empty()) node.attrs.try_emplace(arg.count_attr, Attr::Int(std::ssize(given)));
  if (arg.is_list) {
    node.attrs.try_emplace(arg.type_attr, std::move(types));
  } else if (!arg.type_attr.empty() && !given.empty()) {
    node.attrs.try_emplace(arg.type_attr, Attr::Of(given[0].type));
  }

  HR_ASSIGN_OR_RETURN(const std::vector<ops::Slot> wanted, ops::SlotsOf({arg}, node.attrs));
  if (wanted.size() != given.size()) {
    return InvalidArgument("must have ", wanted.size(), " items, not ", given.size());
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const std::string source = Quoted(input.outputs[i].ToString());
    if (given[i].type != wanted[i].type) {
      return InvalidArgument("must be ", TypeName(wanted[i].type), ", but ", source, " is ",
                             TypeName(given[i].type));
    }
    if (arg.is_ref && !given[i].is_ref) {
      return InvalidArgument("must be an old-style variable, which ", source, " is not");
    }
  }
  return {};
}

// An attr that nothing reads is most likely misspelt, and the result would be wrong without it.
Status CheckAttrs(const ops::Op& op, const Node& node) {
  if (ConstantBytes(node) > ops::kConstantBytesMax) {
    return InvalidArgument("a constant may have ", ops::kConstantBytesMax, " bytes, not ",
                           ConstantBytes(node), ": feed it, or make it with an op such as Fill");
  }
  if (!op.spec.make || RoleOf(node) != Role::kCompute) return {};
  std::set<std::string> known;
  HR_RETURN_IF_ERROR(ops::CheckAttrs(op, node.name, ops::AttrReader(node.attrs, &known)));
  for (const std::vector<ops::Arg>* args : {&op.inputs, &op.outputs}) {
    for (const ops::Arg& arg : *args) known.insert({arg.type_attr, arg.count_attr});
  }
  known.erase("");
  if (op.name == "VarHandleOp" || op.name == "PlaceholderWithDefault")
    known.insert({"dtype", "shape"});
  for (const auto& [name, attr] : node.attrs) {
    // Updates always lock.
    if (known.contains(name) || name.starts_with('_') || name == "use_locking") continue;
    return InvalidArgument("it has no attr ", Quoted(name), known.empty() ? "" : ", only ",
                           absl::StrJoin(known, ", "));
  }
  return {};
}

std::set<std::string> NodesBehind(const Graph& graph, const std::string& last) {
  std::set<std::string> found;
  for (std::vector<std::string> open = {last}; !open.empty();) {
    const Node* node = graph.Find(open.back());
    open.pop_back();
    if (!found.insert(node->name).second) continue;
    for (const Endpoint& input : node->inputs) open.push_back(input.node);
    open.insert(open.end(), node->controls.begin(), node->controls.end());
  }
  return found;
}

}  // namespace

StatusOr<const ops::Op*> OpTaking(std::string_view name, size_t arguments) {
  const ops::Op* op = ops::FindOp(name);
  if (!op) return Error(StatusCode::kUnimplemented, "the op ", Quoted(name), " is not supported");
  if (op->inputs.size() == arguments) return op;
  const std::string names = absl::StrJoin(
      op->inputs, ", ", [](std::string* text, const ops::Arg& arg) { text->append(arg.name); });
  return InvalidArgument(op->name, "(", names, ") takes ", op->inputs.size(), " inputs, not ",
                         arguments);
}

StatusOr<Builder> Builder::On(std::string_view device) const {
  HR_ASSIGN_OR_RETURN(const DeviceName inner, DeviceName::Parse(device));
  Builder scope = *this;
  scope.device_ = inner.FilledFrom(device_);
  return scope;
}

StatusOr<Builder> Builder::After(const std::vector<std::string>& nodes) const {
  Builder scope = *this;
  for (const std::string& node : nodes) {
    if (!graph().Find(node)) return InvalidArgument(Quoted(node), " is not in the graph");
    scope.controls_.insert(node);
  }
  return scope;
}

Builder Builder::WithoutControls() const {
  Builder scope = *this;
  scope.controls_.clear();
  return scope;
}

StatusOr<Endpoint> Builder::Op(std::string_view op, const std::vector<Input>& inputs, Attrs attrs,
                               std::string_view name) const {
  HR_ASSIGN_OR_RETURN(const ops::Op* known, OpTaking(op, inputs.size()));
  if (name.empty()) name = op.substr(op.starts_with('_') ? 1 : 0);
  HR_RETURN_IF_ERROR(CheckName(name));
  Node node{.name = graph().FreeName(std::string(name)),
            .op = known->name,
            .device = device_.ToString(),
            .controls = {controls_.begin(), controls_.end()},
            .attrs = std::move(attrs)};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ops::Arg& arg = known->inputs[i];
    const Status status = Connect(graph(), *known, arg, inputs[i], node);
    if (!status.ok()) return AtNode(node, WithContext(status, "its input " + Quoted(arg.name)));
  }
  HR_RETURN_IF_ERROR(graph().OutputsOf(node).status());
  HR_RETURN_IF_ERROR(AtNode(node, CheckAttrs(*known, node)));
  Endpoint first{node.name};
  HR_RETURN_IF_ERROR(shared_->graph.Add(std::move(node)));
  return first;
}

StatusOr<Endpoint> Builder::Constant(Tensor value, std::string_view name) const {
  const Attr type = Attr::Of(ops::TypeOf(value.dtype()));
  return WithoutControls().Op("Const", {}, {{"dtype", type}, {"value", Attr::Of(std::move(value))}},
                              name);
}

StatusOr<Endpoint> Builder::Placeholder(Type type, ops::PartialShape shape,
                                        std::string_view name) const {
  return WithoutControls().Op(
      "Placeholder", {}, {{"dtype", Attr::Of(type)}, {"shape", Attr::Of(std::move(shape))}}, name);
}

StatusOr<Builder::Variable> Builder::NewVariable(const std::string& name, const Endpoint& initial,
                                                 ops::PartialShape shape) const {
  HR_RETURN_IF_ERROR(CheckName(name));
  if (shared_->variables.contains(name)) {
    return InvalidArgument("the graph already has a variable ", Quoted(name));
  }
  HR_ASSIGN_OR_RETURN(const ops::Slot slot, SlotAt(graph(), initial));
  HR_RETURN_IF_ERROR(ops::DTypeOf(slot.type).status());
  const std::set<std::string> behind = NodesBehind(graph(), initial.node);
  for (const std::string& node : behind) {
    const auto used = shared_->initializers.find(node);
    if (used == shared_->initializers.end() || behind.contains(used->second)) continue;
    return InvalidArgument("the initial value of ", Quoted(name), " reads ", Quoted(node),
                           ", so it must be made in a scope that waits for that one's initializer");
  }
  const Builder scope = WithoutControls();
  Attrs attrs = {{"dtype", Attr::Of(slot.type)},
                 {"shape", Attr::Of(std::move(shape))},
                 {"shared_name", Attr::String(name)}};
  HR_ASSIGN_OR_RETURN(const Endpoint handle, scope.Op("VarHandleOp", {}, std::move(attrs), name));
  HR_ASSIGN_OR_RETURN(const Endpoint value,
                      scope.Op("ReadVariableOp", {handle}, {}, name + "/read"));
  HR_ASSIGN_OR_RETURN(const Endpoint assign,
                      scope.Op("AssignVariableOp", {handle, initial}, {}, name + "/initialize"));
  shared_->variables.insert(name);
  shared_->initializers[handle.node] = assign.node;
  return Variable{handle, value, assign.node};
}

}  // namespace headrace::graph
