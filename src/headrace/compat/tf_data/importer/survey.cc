#include "headrace/compat/tf_data/importer/survey.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "absl/strings/str_join.h"
#include "headrace/compat/tf_data/importer/body.h"
#include "headrace/compat/tf_data/importer/rewrites.h"
#include "headrace/compat/tf_data/importer/slots.h"
#include "headrace/graph/expand.h"
#include "headrace/graph/graph_proto.h"
#include "headrace/io/url.h"
#include "headrace/ops/op.h"

namespace headrace::compat::importer {
namespace {

using graph::Node;

constexpr int kCallDepthMax = 32;
constexpr uint64_t kExpandedNodesMax = 200'000;
constexpr uint64_t kExpandedBytesMax = uint64_t{1} << 30;
constexpr size_t kListedMax = 100;
// Each takes some system calls. All are checked again when they are opened.
constexpr size_t kCheckedFilesMax = 4096;

enum class Role { kMain, kGivesDataset, kGivesTensors };

bool HasVariants(const Node& node) {
  ops::AttrReader attrs(node.attrs);
  return std::ranges::count(attrs.Types("output_types"), ops::Type::kVariant) > 0 ||
         std::ranges::count(attrs.Types("Toutput_types"), ops::Type::kVariant) > 0;
}

// Which input names files, if any does.
std::optional<size_t> FilesInput(const Node& node, const Kind* kind) {
  if (node.op == "InitializeTableFromTextFileV2") return 1;
  const bool is_reader = node.op == "ReadFile" || (kind && kind->flow == Kind::Flow::kReader);
  if (is_reader || ops::AttrReader(node.attrs).Bool("is_files", false)) return 0;
  return std::nullopt;
}

// What the node's kernel says of its attrs, and so of its types.
Status TryAttrs(const Node& node) {
  const ops::Op* op = ops::FindOp(node.op);
  if (!op || !op->spec.make) return {};
  return ops::CheckAttrs(*op, node.name, ops::AttrReader(node.attrs));
}

class Surveyor {
 public:
  Surveyor(const graph::Library& library, const DataRoot* files)
      : library_(library), files_(files) {}

  Status Run(const graph::Function& main) {
    HR_RETURN_IF_ERROR(Walk(main, Role::kMain, 0).status());
    if (unsupported_.empty()) return refused_file_;
    return Error(StatusCode::kUnimplemented, "this dataset needs what Headrace does not support: ",
                 absl::StrJoin(unsupported_, ", ", absl::PairFormatter(" ")));
  }

 private:
  // Of a function with all that it calls.
  struct Extent {
    uint64_t nodes = 0;
    uint64_t bytes = 0;  // Their footprints.
    int depth = 0;
  };

  struct Visit {
    const graph::Function& function;
    Role role;
    int depth;
    Body body{function};
    std::vector<std::string_view> needed;
    Extent extent{function.nodes.size() + 4 * (function.inputs.size() + function.outputs.size())};
  };

  StatusOr<Extent> Walk(const graph::Function& function, Role role, int depth) {
    Visit visit{function, role, depth};
    for (const graph::Endpoint& result : function.results) visit.needed.push_back(result.node);
    visit.needed.insert(visit.needed.end(), function.effects.begin(), function.effects.end());
    std::unordered_set<const Node*> seen;
    while (!visit.needed.empty()) {
      const Node* node = visit.body.Find(visit.needed.back());
      visit.needed.pop_back();
      if (node && seen.insert(node).second) HR_RETURN_IF_ERROR(Look(*node, visit));
    }
    for (const Node& node : function.nodes) {
      visit.extent.bytes += graph::FootprintOf(node);
      // A dataset may only read under the data root.
      if (node.op == "SaveV2" || node.op == "MergeV2Checkpoints") Note(node.op, node, visit);
      // Calls are expanded even where nothing needs them.
      if (role == Role::kMain || seen.contains(&node) || !ops::FindOp(node.op)) continue;
      HR_RETURN_IF_ERROR(FollowCalls(node, visit));
    }
    total_nodes_ += visit.extent.nodes;
    total_bytes_ += visit.extent.bytes;
    if (total_nodes_ <= kExpandedNodesMax && total_bytes_ <= kExpandedBytesMax) return visit.extent;
    return InvalidArgument("a dataset may have at most ", kExpandedNodesMax, " nodes of ",
                           kExpandedBytesMax, " bytes in all, counting a function's at each call");
  }

  Status Look(const Node& node, Visit& visit) {
    const Kind* kind = visit.role == Role::kGivesDataset ? KindInFunction(node) : FindKind(node.op);
    visit.needed.insert(visit.needed.end(), node.controls.begin(), node.controls.end());
    CheckFiles(node, kind, visit);
    if (kind) return LookAtDataset(node, *kind, visit);
    for (const graph::Endpoint& input : node.inputs) visit.needed.push_back(input.node);
    const bool is_known = ops::FindOp(node.op) || library_.contains(node.op) || IsDummy(node);
    if (!is_known) Note(node.op, node, visit);
    if (const Status status = TryAttrs(node); status.code() == StatusCode::kUnimplemented) {
      Note(node.op, node, visit, absl::StrCat(": ", status.message()));
    }
    // The graph's own nodes run while a job is loaded, which cannot be cancelled.
    const bool may_loop = library_.contains(node.op) || node.op == "NextIteration" ||
                          node.op.ends_with("While") || node.op.ends_with("If") ||
                          node.op.ends_with("PartitionedCall");
    if (may_loop && visit.role == Role::kMain) Note(node.op + " outside a function", node, visit);
    return FollowCalls(node, visit);
  }

  Status LookAtDataset(const Node& node, const Kind& kind, Visit& visit) {
    if (visit.role == Role::kGivesTensors) {
      Note(node.op + " in a branch, a loop or a function that must give tensors", node, visit);
    }
    if (HasVariants(node)) Note("sparse, ragged or nested elements", node, visit);
    if (node.op.starts_with("CacheDataset") && node.inputs.size() > 1) {
      const auto name = Body::ConstantOf(visit.body.Maker(node.inputs[1]));
      if (name && name->ByteSize() > 0) Note("cache() in a file", node, visit);
    }
    HR_ASSIGN_OR_RETURN(const Layout layout, LayoutOf(kind, node));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (layout.slots[i].use != Slot::Use::kNone) visit.needed.push_back(node.inputs[i].node);
    }
    for (const CalleeSlot& callee : layout.callees) {
      const Role role = callee.gives_dataset ? Role::kGivesDataset : Role::kGivesTensors;
      HR_RETURN_IF_ERROR(Follow(ops::AttrReader(node.attrs).Function(callee.attr), role, node,
                                visit, /*is_expanded=*/!kind.build));
    }
    return {};
  }

  Status FollowCalls(const Node& node, Visit& visit) {
    const bool is_op = ops::FindOp(node.op) != nullptr;
    if (!is_op && library_.contains(node.op)) {
      return Follow(node.op, Role::kGivesTensors, node, visit, /*is_expanded=*/true);
    }
    // The functions of an op that is not supported may give anything.
    const Role role = is_op ? Role::kGivesTensors : Role::kGivesDataset;
    for (const auto& [name, attr] : node.attrs) {
      if (attr.kind != ops::Attr::Kind::kFunction) continue;
      for (const std::string& function : attr.strings) {
        HR_RETURN_IF_ERROR(Follow(function, role, node, visit, is_op));
      }
    }
    return {};
  }

  Status Follow(const std::string& name, Role role, const Node& caller, Visit& visit,
                bool is_expanded) {
    const auto too_deep = [&] {
      return AtNode(caller, InvalidArgument("functions may be nested ", kCallDepthMax,
                                            " deep, and one cannot call itself"));
    };
    if (visit.depth >= kCallDepthMax) return too_deep();
    const auto function = library_.find(name);
    if (function == library_.end()) {
      return AtNode(caller, InvalidArgument("the graph has no function ", Quoted(name)));
    }
    if (!extents_.contains({name, role})) {
      HR_ASSIGN_OR_RETURN(const Extent extent, Walk(*function->second, role, visit.depth + 1));
      extents_[{name, role}] = extent;
    }
    const Extent& extent = extents_[{name, role}];
    if (is_expanded) {
      visit.extent.nodes += extent.nodes;
      visit.extent.bytes +=
          extent.bytes + extent.nodes * caller.name.size();  // It starts their names.
    }
    visit.extent.depth = std::max(visit.extent.depth, extent.depth + 1);
    return visit.extent.depth > kCallDepthMax ? too_deep() : Status();
  }

  void CheckFiles(const Node& node, const Kind* kind, const Visit& visit) {
    const std::optional<size_t> input = FilesInput(node, kind);
    if (!input || *input >= node.inputs.size()) return;
    const auto names = Body::ConstantOf(visit.body.Maker(node.inputs[*input], "Reshape"));
    if (!names) return;
    for (const std::string& name : names->strings()) {
      if (const std::optional<std::string_view> prefix = UrlPrefix(name)) {
        return Note(std::string(*prefix) + " URLs in place of local files", node, visit);
      }
      if (!files_ || !refused_file_.ok() || ++checked_files_ > kCheckedFilesMax) continue;
      refused_file_ = AtNode(node, files_->Resolve(name).status());
    }
  }

  void Note(const std::string& what, const Node& node, const Visit& visit,
            const std::string& why = "") {
    if (unsupported_.size() == kListedMax) return;
    const std::string where = visit.role == Role::kMain ? "" : " in " + Quoted(visit.function.name);
    const std::string quoted = Quoted(what);
    unsupported_.try_emplace(quoted.substr(1, quoted.size() - 2),
                             absl::StrCat("(at ", Quoted(node.name), where, why, ")"));
  }

  const graph::Library& library_;
  const DataRoot* files_;
  std::map<std::pair<std::string, Role>, Extent> extents_;
  uint64_t total_nodes_ = 0;
  uint64_t total_bytes_ = 0;
  std::map<std::string, std::string> unsupported_;  // With a place of each.
  size_t checked_files_ = 0;
  Status refused_file_;
};

}  // namespace

StatusOr<Surveyed> Survey(std::string_view graph_def, const DataRoot* files) {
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
  Surveyed surveyed{.main = {.name = "graph",
                             .outputs = {{.name = "dataset", .type = ops::Type::kVariant}},
                             .nodes = {graph.nodes().begin(), graph.nodes().end()},
                             .results = result->inputs},
                    .library = graph.library()};
  Rewrite(surveyed);
  HR_RETURN_IF_ERROR(Surveyor(surveyed.library, files).Run(surveyed.main));
  return surveyed;
}

}  // namespace headrace::compat::importer
