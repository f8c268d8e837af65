// A dataflow graph, as its author wrote it: nodes that refer to each other by name.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "headrace/ops/op.h"

namespace headrace::graph {

using ops::Attr;
using ops::Attrs;
using ops::Type;
using ops::Value;

inline constexpr size_t kNodesMax = 1 << 20;  // Of a graph, also once its calls are expanded.

// One output of a node.
struct Endpoint {
  auto operator<=>(const Endpoint&) const = default;

  // From "node" or "node:2"; in a function's body, also from "node:group:2".
  static StatusOr<Endpoint> Parse(std::string_view text);
  std::string ToString() const { return absl::StrCat(node, ":", output); }

  std::string node;
  int output = 0;
  std::string group;  // If there is one, `output` counts within the outputs of that name.
};

struct Node {
  std::string name;
  std::string op;
  std::string device;  // What it asks for, which may be a partial name.
  std::vector<Endpoint> inputs;
  std::vector<std::string> controls;  // The nodes that must run first.
  Attrs attrs;
};

// Names the node in the form from which TensorFlow's client finds where it was made.
Status AtNode(const Node& node, const Status& status);
Status AtNode(std::string_view name, std::string_view op, const Status& status);
bool NamesNode(const Status& status);
// The memory that the tensors in its attrs take.
size_t ConstantBytes(const Node& node);

struct Function {
  std::string name;
  // As an op's, each with a fixed type. The body refers to an input by its bare name.
  std::vector<ops::Arg> inputs;
  std::vector<ops::Arg> outputs;
  std::vector<Node> nodes;
  std::vector<Endpoint> results;     // One for each output.
  std::vector<std::string> effects;  // Nodes that must have run when a call ends.
};

using Library = std::map<std::string, std::shared_ptr<const Function>>;

// Nodes have distinct names, and are in no particular order.
class Graph {
 public:
  Graph() = default;
  explicit Graph(Library library) : library_(std::move(library)) {}

  std::span<const Node> nodes() const { return nodes_; }
  // Its name must not be changed.
  Node& node(int index) { return nodes_[index]; }
  // -1 if there is none.
  int IndexOf(const std::string& name) const;
  const Node* Find(const std::string& name) const;
  const Library& library() const { return library_; }

  // Its inputs may be added later.
  Status Add(Node node);
  // Adds all of `more` or nothing. Each of its inputs must be in one of the two.
  Status Extend(Graph more);
  // `wanted`, or that with a number if it is taken.
  std::string FreeName(const std::string& wanted) const;

  // The outputs of the node's op, or of the function that it names. Unimplemented if it is neither.
  StatusOr<std::vector<ops::Slot>> OutputsOf(const Node& node) const { return SlotsOf(node, true); }
  StatusOr<std::vector<ops::Slot>> InputsOf(const Node& node) const { return SlotsOf(node, false); }

 private:
  StatusOr<std::vector<ops::Slot>> SlotsOf(const Node& node, bool of_outputs) const;

  std::vector<Node> nodes_;
  std::unordered_map<std::string, int> indices_;
  Library library_;
};

}  // namespace headrace::graph
