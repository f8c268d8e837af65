#include "headrace/compat/tf_data/importer/rewrites.h"

#include <algorithm>
#include <map>

#include "headrace/compat/tf_data/importer/body.h"
#include "headrace/compat/tf_data/importer/dataset.h"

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

void LeaveOffCompression(Surveyed& surveyed) {
  const Body body(surveyed.main);
  const Node* node = body.Maker(surveyed.main.results[0]);
  for (int depth = 0; depth < kDepthMax && node && !node->inputs.empty(); ++depth) {
    if (Compresses(*node, surveyed.library)) {
      surveyed.main.results = {node->inputs[0]};
      surveyed.compressed = true;
      return;
    }
    const Kind* kind = FindKind(node->op);
    if (!kind || kind->flow != Kind::Flow::kUnchanged) return;
    node = body.Maker(node->inputs[0]);
  }
}

Node StringsNode(std::string name, std::vector<std::string> strings) {
  const Shape shape = {std::ssize(strings)};
  return {.name = std::move(name),
          .op = "Const",
          .attrs = {{"dtype", Attr::Of(Type::kString)},
                    {"value", Attr::Of(Tensor(DType::kBytes, shape, std::move(strings)))}}};
}

// The inputs are the dataset, the number of parallel calls, and each dense feature's default.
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

// The inputs are the dataset, the buffer's size, two seeds and the count. The node becomes the
// repeat, of the shuffle that is returned.
Node SplitOffShuffle(Node& node) {
  Node shuffle = node;
  shuffle.name += "/shuffle";
  shuffle.op = "ShuffleDataset";
  shuffle.inputs.pop_back();
  node.op = "RepeatDataset";
  node.inputs = {{shuffle.name}, node.inputs.back()};
  return shuffle;
}

}  // namespace

std::string AddFunction(graph::Function function, graph::Library& library) {
  while (library.contains(function.name) || ops::FindOp(function.name)) function.name += '_';
  std::string name = function.name;
  library[name] = std::make_shared<graph::Function>(std::move(function));
  return name;
}

void Rewrite(Surveyed& graph) {
  LeaveOffCompression(graph);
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

}  // namespace headrace::compat::importer
