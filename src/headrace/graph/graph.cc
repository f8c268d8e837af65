#include "headrace/graph/graph.h"

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "headrace/cluster/names.h"

namespace headrace::graph {
namespace {

Status TooLarge() {
  return Error(StatusCode::kResourceExhausted, "a graph may have at most ", kNodesMax, " nodes");
}

Status Twice(const Node& node) {
  return AtNode(node, InvalidArgument("the graph already has a node of this name"));
}

}  // namespace

StatusOr<Endpoint> Endpoint::Parse(std::string_view text) {
  const std::vector<std::string> parts = absl::StrSplit(Piece(text), absl::MaxSplits(':', 2));
  const std::optional<uint32_t> output = parts.size() == 1 ? 0 : ParseIndex(parts.back());
  if (parts[0].empty() || !output) {
    return InvalidArgument(Quoted(text), " is not an output's name, such as 'node:0'");
  }
  return Endpoint{parts[0], static_cast<int>(*output), parts.size() == 3 ? parts[1] : ""};
}

Status AtNode(std::string_view name, std::string_view op, const Status& status) {
  if (status.ok()) return status;
  return WithContext(status, absl::StrCat("{{node ", Piece(name), "}} (", Piece(op), ")"));
}

Status AtNode(const Node& node, const Status& status) { return AtNode(node.name, node.op, status); }

size_t ConstantBytes(const Node& node) {
  size_t bytes = 0;
  for (const auto& [name, attr] : node.attrs) {
    for (const Tensor& tensor : attr.tensors)
      bytes += tensor.ByteSize() + tensor.strings().size_bytes();
  }
  return bytes;
}

bool NamesNode(const Status& status) { return absl::StrContains(status.message(), "{{node "); }

int Graph::IndexOf(const std::string& name) const {
  const auto found = indices_.find(name);
  return found == indices_.end() ? -1 : found->second;
}

const Node* Graph::Find(const std::string& name) const {
  const int index = IndexOf(name);
  return index < 0 ? nullptr : &nodes_[index];
}

Status Graph::Add(Node node) {
  if (nodes_.size() >= kNodesMax) return AtNode(node, TooLarge());
  if (node.name.empty() || node.name[0] == '^' || node.name.find(':') != std::string::npos) {
    return AtNode(node, InvalidArgument("a name must not be empty, start with ^ or have a colon"));
  }
  if (!indices_.emplace(node.name, nodes_.size()).second) return Twice(node);
  nodes_.push_back(std::move(node));
  return {};
}

Status Graph::Extend(Graph more) {
  if (nodes_.size() + more.nodes_.size() > kNodesMax) return TooLarge();
  for (const Node& node : more.nodes_) {
    if (Find(node.name)) return Twice(node);
    const auto check = [&](const std::string& source) {
      if (Find(source) || more.Find(source)) return Status();
      return AtNode(node, InvalidArgument("its input ", Quoted(source), " is not in the graph"));
    };
    for (const Endpoint& input : node.inputs) HR_RETURN_IF_ERROR(check(input.node));
    for (const std::string& control : node.controls) HR_RETURN_IF_ERROR(check(control));
  }
  for (Node& node : more.nodes_) HR_RETURN_IF_ERROR(Add(std::move(node)));
  // A client sends a function again when it has changed it, as for a gradient.
  more.library_.merge(library_);
  library_ = std::move(more.library_);
  return {};
}

std::string Graph::FreeName(const std::string& wanted) const {
  std::string name = wanted;
  for (size_t number = nodes_.size(); Find(name); ++number)
    name = absl::StrCat(wanted, "_", number);
  return name;
}

StatusOr<std::vector<ops::Slot>> Graph::SlotsOf(const Node& node, bool of_outputs) const {
  const std::vector<ops::Arg>* args = nullptr;
  if (const ops::Op* op = ops::FindOp(node.op)) {
    args = of_outputs ? &op->outputs : &op->inputs;
  } else if (const auto found = library_.find(node.op); found != library_.end()) {
    args = of_outputs ? &found->second->outputs : &found->second->inputs;
  } else {
    return AtNode(node, Error(StatusCode::kUnimplemented, "this op is not supported"));
  }
  StatusOr<std::vector<ops::Slot>> slots = ops::SlotsOf(*args, node.attrs);
  if (!slots.ok()) return AtNode(node, slots.status());
  return slots;
}

}  // namespace headrace::graph
