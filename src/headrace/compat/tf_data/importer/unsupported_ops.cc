// Walks every node that the dataset needs, to report all that is unsupported in one error.
#include <algorithm>
#include <map>
#include <unordered_set>

#include "absl/strings/str_join.h"
#include "headrace/compat/tf_data/importer/dataset_graph.h"
#include "headrace/compat/tf_data/importer/dataset_ops.h"
#include "headrace/graph/expand.h"
#include "headrace/io/url.h"
#include "headrace/ops/op.h"

namespace headrace::compat::importer {
namespace {

using graph::Node;

constexpr int kCallDepthMax = 32;
constexpr uint64_t kExpandedNodesMax = 200'000;
constexpr uint64_t kExpandedBytesMax = uint64_t{1} << 30;
constexpr size_t kListedMax = 100;
// Each check takes some system calls. Every file is checked again when it is opened.
constexpr size_t kCheckedFilesMax = 4096;

enum class Role { kMain, kReturnsDataset, kReturnsTensors };

bool HasVariants(const Node& node) {
  ops::AttrReader attrs(node.attrs);
  return std::ranges::count(attrs.Types("output_types"), ops::Type::kVariant) > 0 ||
         std::ranges::count(attrs.Types("Toutput_types"), ops::Type::kVariant) > 0;
}

// Which input names files, if any does.
std::optional<size_t> FilesInput(const Node& node, const DatasetOp* op) {
  if (node.op == "InitializeTableFromTextFileV2") return 1;
  const bool is_reader =
      node.op == "ReadFile" || (op && op->category == DatasetOp::Category::kReader);
  if (is_reader || ops::AttrReader(node.attrs).Bool("is_files", false)) return 0;
  return std::nullopt;
}

// Whether the node's kernel accepts its attrs, which include its types.
Status CheckKernelAttrs(const Node& node) {
  const ops::Op* op = ops::FindOp(node.op);
  if (!op || !op->spec.make) return {};
  return ops::CheckAttrs(*op, node.name, ops::AttrReader(node.attrs));
}

class GraphChecker {
 public:
  GraphChecker(const graph::Library& library, const DataRoot* files)
      : library_(library), files_(files) {}

  Status Run(const graph::Function& main) {
    HR_RETURN_IF_ERROR(Walk(main, Role::kMain, 0).status());
    if (unsupported_.empty()) return refused_file_;
    return Error(StatusCode::kUnimplemented, "this dataset needs what Headrace does not support: ",
                 absl::StrJoin(unsupported_, ", ", absl::PairFormatter(" ")));
  }

 private:
  // The size of a function once its calls are expanded.
  struct ExpandedSize {
    uint64_t nodes = 0;
    uint64_t bytes = 0;  // Of memory.
    int depth = 0;
  };

  struct Visit {
    const graph::Function& function;
    Role role;
    int depth;
    NodeIndex nodes{function};
    std::vector<std::string_view> needed;
    ExpandedSize size{function.nodes.size() +
                      4 * (function.inputs.size() + function.outputs.size())};
  };

  StatusOr<ExpandedSize> Walk(const graph::Function& function, Role role, int depth) {
    Visit visit{function, role, depth};
    for (const graph::Endpoint& result : function.results) visit.needed.push_back(result.node);
    visit.needed.insert(visit.needed.end(), function.effects.begin(), function.effects.end());
    std::unordered_set<const Node*> seen;
    while (!visit.needed.empty()) {
      const Node* node = visit.nodes.Find(visit.needed.back());
      visit.needed.pop_back();
      if (node && seen.insert(node).second) HR_RETURN_IF_ERROR(CheckNode(*node, visit));
    }
    for (const Node& node : function.nodes) {
      visit.size.bytes += graph::FootprintOf(node);
      // A dataset may read files, but not write them.
      if (node.op == "SaveV2" || node.op == "MergeV2Checkpoints")
        AddUnsupported(node.op, node, visit);
      // Calls are expanded even where nothing needs them.
      if (role == Role::kMain || seen.contains(&node) || !ops::FindOp(node.op)) continue;
      HR_RETURN_IF_ERROR(FollowCalls(node, visit));
    }
    total_nodes_ += visit.size.nodes;
    total_bytes_ += visit.size.bytes;
    if (total_nodes_ <= kExpandedNodesMax && total_bytes_ <= kExpandedBytesMax) return visit.size;
    return InvalidArgument("a dataset may have at most ", kExpandedNodesMax, " nodes of ",
                           kExpandedBytesMax, " bytes in all, counting a function's at each call");
  }

  Status CheckNode(const Node& node, Visit& visit) {
    const DatasetOp* op = visit.role == Role::kReturnsDataset ? FindDatasetOpInFunction(node)
                                                              : FindDatasetOp(node.op);
    visit.needed.insert(visit.needed.end(), node.controls.begin(), node.controls.end());
    CheckFiles(node, op, visit);
    if (op) return CheckDataset(node, *op, visit);
    for (const graph::Endpoint& input : node.inputs) visit.needed.push_back(input.node);
    const bool is_known = ops::FindOp(node.op) || library_.contains(node.op) || IsDummy(node);
    if (!is_known) AddUnsupported(node.op, node, visit);
    if (const Status status = CheckKernelAttrs(node); status.code() == StatusCode::kUnimplemented) {
      AddUnsupported(node.op, node, visit, absl::StrCat(": ", status.message()));
    }
    // Top-level nodes run while a job is loaded. That cannot be cancelled, so they must not loop.
    const bool may_loop = library_.contains(node.op) || node.op == "NextIteration" ||
                          node.op.ends_with("While") || node.op.ends_with("If") ||
                          node.op.ends_with("PartitionedCall");
    if (may_loop && visit.role == Role::kMain)
      AddUnsupported(node.op + " outside a function", node, visit);
    return FollowCalls(node, visit);
  }

  Status CheckDataset(const Node& node, const DatasetOp& op, Visit& visit) {
    if (visit.role == Role::kReturnsTensors) {
      AddUnsupported(node.op + " in a branch, a loop or a function that must give tensors", node,
                     visit);
    }
    if (HasVariants(node)) AddUnsupported("sparse, ragged or nested elements", node, visit);
    if (node.op.starts_with("CacheDataset") && node.inputs.size() > 1) {
      const auto name = visit.nodes.Constant(node.inputs[1]);
      if (name && name->ByteSize() > 0) AddUnsupported("cache() in a file", node, visit);
    }
    HR_ASSIGN_OR_RETURN(const NodeSignature signature, SignatureOf(op, node));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (signature.inputs[i].use != InputSpec::Use::kIgnored)
        visit.needed.push_back(node.inputs[i].node);
    }
    for (const FunctionAttr& callee : signature.callees) {
      const Role role = callee.returns_dataset ? Role::kReturnsDataset : Role::kReturnsTensors;
      HR_RETURN_IF_ERROR(Follow(ops::AttrReader(node.attrs).Function(callee.attr), role, node,
                                visit, /*is_expanded=*/!op.build));
    }
    return {};
  }

  Status FollowCalls(const Node& node, Visit& visit) {
    const bool is_op = ops::FindOp(node.op) != nullptr;
    if (!is_op && library_.contains(node.op)) {
      return Follow(node.op, Role::kReturnsTensors, node, visit, /*is_expanded=*/true);
    }
    // The functions of an op that is not supported may give anything.
    const Role role = is_op ? Role::kReturnsTensors : Role::kReturnsDataset;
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
    if (!sizes_.contains({name, role})) {
      HR_ASSIGN_OR_RETURN(const ExpandedSize size, Walk(*function->second, role, visit.depth + 1));
      sizes_[{name, role}] = size;
    }
    const ExpandedSize& size = sizes_[{name, role}];
    if (is_expanded) {
      visit.size.nodes += size.nodes;
      // The caller's name is a prefix of each expanded node's.
      visit.size.bytes += size.bytes + size.nodes * caller.name.size();
    }
    visit.size.depth = std::max(visit.size.depth, size.depth + 1);
    return visit.size.depth > kCallDepthMax ? too_deep() : Status();
  }

  void CheckFiles(const Node& node, const DatasetOp* op, const Visit& visit) {
    const std::optional<size_t> input = FilesInput(node, op);
    if (!input || *input >= node.inputs.size()) return;
    const auto names = visit.nodes.Constant(node.inputs[*input], "Reshape");
    if (!names) return;
    for (const std::string& name : names->strings()) {
      if (const std::optional<std::string_view> prefix = UrlPrefix(name)) {
        return AddUnsupported(std::string(*prefix) + " URLs in place of local files", node, visit);
      }
      if (!files_ || !refused_file_.ok() || ++checked_files_ > kCheckedFilesMax) continue;
      refused_file_ = AtNode(node, files_->Resolve(name).status());
    }
  }

  void AddUnsupported(const std::string& what, const Node& node, const Visit& visit,
                      const std::string& why = "") {
    if (unsupported_.size() == kListedMax) return;
    const std::string where = visit.role == Role::kMain ? "" : " in " + Quoted(visit.function.name);
    const std::string quoted = Quoted(what);
    unsupported_.try_emplace(quoted.substr(1, quoted.size() - 2),
                             absl::StrCat("(at ", Quoted(node.name), where, why, ")"));
  }

  const graph::Library& library_;
  const DataRoot* files_;
  std::map<std::pair<std::string, Role>, ExpandedSize> sizes_;
  uint64_t total_nodes_ = 0;
  uint64_t total_bytes_ = 0;
  std::map<std::string, std::string> unsupported_;  // What, and one place where it is.
  size_t checked_files_ = 0;
  Status refused_file_;
};

}  // namespace

Status FindUnsupportedOps(const DatasetGraph& graph, const DataRoot* files) {
  return GraphChecker(graph.library, files).Run(graph.main);
}

}  // namespace headrace::compat::importer
