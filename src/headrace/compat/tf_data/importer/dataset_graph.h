// The GraphDef that a tf.data client registers: parsing it, and checking that it can run here.
#pragma once

#include <string_view>
#include <unordered_map>

#include "headrace/graph/graph.h"

namespace headrace::compat::importer {

struct DatasetGraph {
  graph::Function main;  // The graph's top-level nodes. Its one result is the dataset.
  graph::Library library;
  bool compressed = false;  // Whether it ended in a compressing map, which has been removed.
};

// Also simplifies the graph: it removes a final compressing map, gives each anonymous variable a
// name of its own, turns parse_example_dataset() into a map, and splits shuffle_and_repeat() in
// two. A malformed node is left as it is, for FindUnsupportedOps to report.
StatusOr<DatasetGraph> ParseDatasetGraph(std::string_view graph_def);

// Unimplemented, with a list of all that the result needs and that is not supported.
// InvalidArgument if a function is missing or calls itself, or the graph is too large. With
// `files`, it also checks that the first few thousand constant file names lie under them.
Status FindUnsupportedOps(const DatasetGraph& graph, const DataRoot* files);

// Appends underscores to the function's name until no function or op has it. Returns that name.
std::string AddFunction(graph::Function function, graph::Library& library);

// Finds a function's nodes by name. Borrows the function.
class NodeIndex {
 public:
  explicit NodeIndex(const graph::Function& function) {
    for (const graph::Node& node : function.nodes) nodes_.emplace(node.name, &node);
  }

  // Null for an input of the function, and for a name that is missing.
  const graph::Node* Find(std::string_view name) const;
  // The node that computes a value. It looks through Identity nodes, and those of `skipped_op`.
  const graph::Node* Producer(const graph::Endpoint& value, std::string_view skipped_op = "") const;
  // The value, if its producer is a valid Const.
  std::optional<Tensor> Constant(const graph::Endpoint& value,
                                 std::string_view skipped_op = "") const;

 private:
  std::unordered_map<std::string_view, const graph::Node*> nodes_;
};

}  // namespace headrace::compat::importer
