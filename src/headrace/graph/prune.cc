#include "headrace/graph/prune.h"

#include <unordered_set>

#include "headrace/graph/expand.h"
#include "headrace/graph/topology.h"

namespace headrace::graph {
namespace {

bool IsRuntimeOp(const Node& node) {
  const Role role = RoleOf(node);
  return role == Role::kArg || role == Role::kRetval || role == Role::kSend || role == Role::kRecv;
}

// Copies nodes, and whatever they depend on, from one graph to another.
class Copier {
 public:
  explicit Copier(const Graph& whole) : whole_(whole), part_(whole.library()) {}

  Status AddFeed(const std::string& text) {
    HR_ASSIGN_OR_RETURN(const Endpoint fed, Find(text, "fed"));
    if (feeds_.emplace(fed, Feed{std::ssize(feeds_)}).second) return {};
    return InvalidArgument(Quoted(text), " is fed twice");
  }

  // Returns the name of its _Retval.
  StatusOr<std::string> AddFetch(const std::string& text, int64_t index) {
    HR_ASSIGN_OR_RETURN(const Endpoint fetched, Find(text, "fetched"));
    // If the op is not supported, that is reported later, with any others.
    const auto outputs = whole_.OutputsOf(*whole_.Find(fetched.node));
    const Type type = outputs.ok() ? (*outputs)[fetched.output].type : Type::kFloat32;
    std::string name = whole_.FreeName(absl::StrCat("_fetch_", index));
    HR_RETURN_IF_ERROR(Add({.name = name,
                            .op = "_Retval",
                            .inputs = {fetched},
                            .attrs = {{"T", Attr::Of(type)}, {"index", Attr::Int(index)}}}));
    return name;
  }

  // Returns its name in the copy.
  StatusOr<std::string> AddTarget(const std::string& text) {
    HR_ASSIGN_OR_RETURN(Endpoint target, Endpoint::Parse(text));
    if (!whole_.Find(target.node)) return Missing(text, "run");
    HR_RETURN_IF_ERROR(NeedControl(target.node));
    return target.node;
  }

  void Need(const std::string& name) { needed_.push_back(name); }

  StatusOr<Graph> Finish() {
    while (!needed_.empty()) {
      const Node* node = whole_.Find(needed_.back());
      needed_.pop_back();
      // Analyze reports a missing node, at its consumer.
      if (!node || part_.Find(node->name)) continue;
      HR_RETURN_IF_ERROR(Add(*node));
    }
    return std::move(part_);
  }

 private:
  struct Feed {
    int64_t index = 0;
    std::string arg;  // Empty until it is used.
  };

  static Status Missing(const std::string& text, const char* use) {
    return Error(StatusCode::kNotFound, Quoted(text), " cannot be ", use,
                 ": it is not in the graph");
  }

  StatusOr<Endpoint> Find(const std::string& text, const char* use) const {
    HR_ASSIGN_OR_RETURN(Endpoint endpoint, Endpoint::Parse(text));
    const Node* node = whole_.Find(endpoint.node);
    if (!node || !endpoint.group.empty()) return Missing(text, use);
    const auto outputs = whole_.OutputsOf(*node);
    if (outputs.ok() && endpoint.output >= std::ssize(*outputs)) {
      return AtNode(*node, InvalidArgument(Quoted(text), " cannot be ", use, ": the node has ",
                                           outputs->size(), " outputs"));
    }
    return endpoint;
  }

  Status Add(Node node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!feeds_.contains(node.inputs[i])) {
        Need(node.inputs[i].node);
        continue;
      }
      // An output of an op that we do not know can be fed too. Its consumer tells the type.
      const auto slots = whole_.InputsOf(node);
      const Type guess = slots.ok() && i < slots->size() ? (*slots)[i].type : Type::kFloat32;
      HR_ASSIGN_OR_RETURN(const std::string arg, ArgFor(node.inputs[i], guess));
      node.inputs[i] = {arg};
    }
    for (std::string& control : node.controls) HR_RETURN_IF_ERROR(NeedControl(control));
    return part_.Add(std::move(node));
  }

  // A control edge from a fed placeholder becomes one from its _Arg.
  Status NeedControl(std::string& name) {
    if (feeds_.contains({name}) && whole_.Find(name)->op == "Placeholder") {
      HR_ASSIGN_OR_RETURN(name, ArgFor({name}, Type::kFloat32));
    } else {
      Need(name);
    }
    return {};
  }

  StatusOr<std::string> ArgFor(const Endpoint& fed, Type guess) {
    Feed& feed = feeds_.at(fed);
    if (!feed.arg.empty()) return feed.arg;
    const Node& node = *whole_.Find(fed.node);
    const auto outputs = whole_.OutputsOf(node);
    feed.arg = whole_.FreeName(absl::StrCat("_feed_", feed.index));
    Attrs attrs = {{"T", Attr::Of(outputs.ok() ? (*outputs)[fed.output].type : guess)},
                   {"index", Attr::Int(feed.index)}};
    if (node.op.starts_with("Placeholder")) {
      attrs["shape"] = Attr::Of(ops::AttrReader(node.attrs).ShapeAt("shape"));
    }
    HR_RETURN_IF_ERROR(part_.Add({.name = feed.arg, .op = "_Arg", .attrs = std::move(attrs)}));
    return feed.arg;
  }

  const Graph& whole_;
  Graph part_;
  std::map<Endpoint, Feed> feeds_;
  std::vector<std::string> needed_;
};

// TensorFlow's optimisers have a control edge from the gradient of a model's input, whose value
// nothing reads. Such a MatMul becomes an IdentityN, which still propagates dead inputs.
void SkipUnreadProducts(Graph& part, const std::vector<std::string>& roots) {
  std::unordered_set<std::string> used(roots.begin(), roots.end());
  for (const Node& node : part.nodes()) {
    for (const Endpoint& input : node.inputs) used.insert(input.node);
  }
  for (int i = 0; i < std::ssize(part.nodes()); ++i) {
    Node& node = part.node(i);
    if (node.op != "MatMul" || used.contains(node.name) || !part.InputsOf(node).ok()) continue;
    Attr types = node.attrs.at("T");
    types.is_list = true;
    types.ints.push_back(types.ints.at(0));
    node.op = "IdentityN";
    node.attrs = {{"T", std::move(types)}};
  }
}

}  // namespace

StatusOr<Graph> Prune(const Graph& whole, const Signature& signature) {
  Copier copier(whole);
  std::vector<std::string> roots;
  for (const std::string& feed : signature.feeds) HR_RETURN_IF_ERROR(copier.AddFeed(feed));
  for (const std::string& fetch : signature.fetches) {
    HR_ASSIGN_OR_RETURN(std::string root, copier.AddFetch(fetch, std::ssize(roots)));
    roots.push_back(std::move(root));
  }
  for (const std::string& target : signature.targets) {
    HR_ASSIGN_OR_RETURN(roots.emplace_back(), copier.AddTarget(target));
  }
  HR_ASSIGN_OR_RETURN(Graph part, copier.Finish());
  const size_t copied = part.nodes().size();
  HR_RETURN_IF_ERROR(ExpandCalls(part));
  for (size_t i = 0; i < part.nodes().size(); ++i) {
    const Node& node = part.nodes()[i];
    if (!IsRuntimeOp(node) || (i < copied && !whole.Find(node.name))) continue;
    return AtNode(node,
                  InvalidArgument("this op is for the master to add, and cannot be in a graph"));
  }
  // Expanded calls may have nodes that nothing uses, so prune again.
  Copier again(part);
  for (const std::string& root : roots) again.Need(root);
  HR_ASSIGN_OR_RETURN(Graph needed, again.Finish());
  SkipUnreadProducts(needed, roots);
  return needed;
}

}  // namespace headrace::graph
