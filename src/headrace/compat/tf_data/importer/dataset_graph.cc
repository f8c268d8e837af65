#include "headrace/compat/tf_data/importer/dataset_graph.h"

#include <algorithm>
#include <map>

#include "headrace/compat/tf_data/importer/dataset_ops.h"
#include "headrace/graph/graph_proto.h"

namespace headrace::compat::importer {
namespace {

using graph::Node;
using ops::Attr;
using ops::Type;

// TensorFlow's name for a variable that shares with no other.
constexpr std::string_view kAnonymous = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

bool Compresses(const Node& node, const graph::Library& library) {
  if (!node.op.starts_with("ParallelMapDataset") && node.op != "MapDataset") return false;
  const auto function = library.find(ops::AttrReader(node.attrs).Function("f"));
  return function != library.end() &&
         std::ranges::count(function->second->nodes, "CompressElement", &Node::op) > 0;
}

void RemoveCompression(DatasetGraph& parsed) {
  const NodeIndex nodes(parsed.main);
  const Node* node = nodes.Producer(parsed.main.results[0]);
  for (int depth = 0; depth < kDepthMax && node && !node->inputs.empty(); ++depth) {
    if (Compresses(*node, parsed.library)) {
      parsed.main.results = {node->inputs[0]};
      parsed.compressed = true;
      return;
    }
    const DatasetOp* op = FindDatasetOp(node->op);
    if (!op || op->category != DatasetOp::Category::kUnchanged) return;
    node = nodes.Producer(node->inputs[0]);
  }
}

Node StringsNode(std::string name, std::vector<std::string> strings) {
  const Shape shape = {std::ssize(strings)};
  return {.name = std::move(name),
          .op = "Const",
          .attrs = {{"dtype", Attr::Of(Type::kString)},
                    {"value", Attr::Of(Tensor(DType::kBytes, shape, std::move(strings)))}}};
}

// Turns a ParseExampleDatasetV2 whose features are all dense into a map of ParseExampleV2. The
// node's inputs are the dataset, the number of parallel calls, and each dense feature's default.
void ParseInMap(Node& node, graph::Library& library) {
  ops::AttrReader attrs(node.attrs);
  const std::vector<std::string> keys = attrs.Strings("dense_keys");
  const std::vector<Type> types = attrs.Types("Tdense");
  const bool is_dense =
      attrs.Strings("sparse_keys").empty() && attrs.Strings("ragged_keys").empty();
  if (!is_dense || types.size() != keys.size() || node.inputs.size() != keys.size() + 2) return;

  graph::Function function{.name = node.name, .inputs = {{"records", Type::kString}}};

  Node parse{.name = "parse",
             .op = "ParseExampleV2",
             .inputs = {{"records"}, {"none"}, {"none"}, {"keys"}, {"none"}},
             .attrs = node.attrs};
  parse.attrs["num_sparse"] = Attr::Int(0);
  std::map<std::string, int> by_key;
  for (int i = 0; i < std::ssize(keys); ++i) {
    function.inputs.push_back({absl::StrCat("default", i), types[i]});
    parse.inputs.push_back({function.inputs.back().name});
    by_key[keys[i]] = i;
  }
  for (const auto& [key, index] : by_key) {
    function.outputs.push_back({absl::StrCat("feature", index), types[index]});
    function.results.push_back({"parse", index, "dense_values"});
  }
  function.nodes = {StringsNode("none", {}), StringsNode("keys", keys), std::move(parse)};

  const std::string name = AddFunction(std::move(function), library);
  node.op = "ParallelMapDatasetV2";
  node.attrs = {{"f", {.kind = Attr::Kind::kFunction, .strings = {name}}},
                {"Targuments", node.attrs["Tdense"]}};
  std::rotate(node.inputs.begin() + 1, node.inputs.begin() + 2, node.inputs.end());
}

// Turns a ShuffleAndRepeatDataset into a repeat, and returns the shuffle that is its input. The
// node's inputs are the dataset, the buffer's size, two seeds and the count.
Node SplitOffShuffle(Node& node) {
  Node shuffle = node;
  shuffle.name += "/shuffle";
  shuffle.op = "ShuffleDataset";
  shuffle.inputs.pop_back();
  node.op = "RepeatDataset";
  node.inputs = {{shuffle.name}, node.inputs.back()};
  return shuffle;
}

void Rewrite(DatasetGraph& graph) {
  RemoveCompression(graph);
  std::vector<Node> added;
  for (Node& node : graph.main.nodes) {
    if (node.op == "ShuffleAndRepeatDataset" && node.inputs.size() == 5) {
      added.push_back(SplitOffShuffle(node));
    }
    if (node.op == "ParseExampleDatasetV2") ParseInMap(node, graph.library);
    if (node.op != "VarHandleOp") continue;
    if (ops::AttrReader(node.attrs).String("shared_name", "") != kAnonymous) continue;
    node.attrs["shared_name"] = Attr::String(node.name);
  }
  std::ranges::move(added, std::back_inserter(graph.main.nodes));
}

}  // namespace

std::string AddFunction(graph::Function function, graph::Library& library) {
  while (library.contains(function.name) || ops::FindOp(function.name)) function.name += '_';
  std::string name = function.name;
  library[name] = std::make_shared<graph::Function>(std::move(function));
  return name;
}

StatusOr<DatasetGraph> ParseDatasetGraph(std::string_view graph_def) {
  tf::Graph message;
  if (graph_def.size() > INT32_MAX ||
      !message.ParseFromArray(graph_def.data(), static_cast<int>(graph_def.size()))) {
    return InvalidArgument("the dataset's graph is not a GraphDef");
  }
  HR_ASSIGN_OR_RETURN(const graph::Graph graph, graph::DecodeGraph(message));
  const auto result = std::ranges::find(graph.nodes(), "_Retval", &Node::op);
  if (result == graph.nodes().end() || result->inputs.size() != 1) {
    return InvalidArgument("the dataset's graph has no result: it needs a _Retval with one input");
  }
  DatasetGraph parsed{.main = {.name = "graph",
                               .outputs = {{.name = "dataset", .type = ops::Type::kVariant}},
                               .nodes = {graph.nodes().begin(), graph.nodes().end()},
                               .results = result->inputs},
                      .library = graph.library()};
  Rewrite(parsed);
  return parsed;
}

const Node* NodeIndex::Find(std::string_view name) const {
  const auto found = nodes_.find(name);
  return found == nodes_.end() ? nullptr : found->second;
}

const Node* NodeIndex::Producer(const graph::Endpoint& value, std::string_view skipped_op) const {
  constexpr int kHopsMax = 64;
  const Node* node = Find(value.node);
  for (int hops = 0; hops < kHopsMax && node && !node->inputs.empty(); ++hops) {
    if (node->op != "Identity" && node->op != skipped_op) break;
    node = Find(node->inputs[0].node);
  }
  return node;
}

std::optional<Tensor> NodeIndex::Constant(const graph::Endpoint& value,
                                          std::string_view skipped_op) const {
  const Node* node = Producer(value, skipped_op);
  if (!node || node->op != "Const") return std::nullopt;
  return ops::AttrReader(node->attrs).TensorAt("value");
}

}  // namespace headrace::compat::importer
