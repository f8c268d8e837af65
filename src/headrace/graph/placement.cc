#include "headrace/graph/placement.h"

#include <algorithm>

namespace headrace::graph {
namespace {

constexpr std::string_view kColocationPrefix = "loc:@";
constexpr size_t kListedMax = 8;

bool IsVariable(const Node& node) {
  return node.op == "VarHandleOp" || node.op.starts_with("Variable");
}

// Such a value means nothing on another device.
bool IsDeviceBound(const ops::Slot& slot) {
  return slot.is_ref || slot.type == Type::kResource || slot.type == Type::kVariant;
}

// Its output reaches only some of a loop's iterations, but a receiver would wait in each.
bool ReachesSomeIterations(Role role) {
  return role == Role::kEnter || role == Role::kNextIteration;
}

// A union-find of the nodes that must share a device. The pruned graph's nodes come first, in
// order.
class Groups {
 public:
  struct Member {
    const Node* node = nullptr;
    DeviceName preferred;  // The request of a node that has to follow another.
    int parent = 0;
    // These describe the whole group, and are valid at its root.
    DeviceName wanted;
    const Node* wanted_by = nullptr;
    bool has_variable = false;
  };

  Status Add(const Node& node, bool follows, const DeviceName* earlier) {
    StatusOr<DeviceName> name = earlier ? *earlier : DeviceName::Parse(node.device);
    HR_RETURN_IF_ERROR(AtNode(node, name.status()));
    const int index = indices_[node.name] = size();
    Member& member =
        members_.emplace_back(Member{.node = &node, .parent = index, .wanted_by = &node});
    member.has_variable = IsVariable(node) && !follows;
    (follows ? member.preferred : member.wanted) = *std::move(name);
    return {};
  }

  int size() const { return static_cast<int>(members_.size()); }
  const Member& operator[](int index) const { return members_[index]; }

  int IndexOf(const std::string& name) const {
    const auto found = indices_.find(name);
    return found == indices_.end() ? -1 : found->second;
  }

  Member& RootOf(int index) {
    while (members_[index].parent != index) {
      index = members_[index].parent = members_[members_[index].parent].parent;
    }
    return members_[index];
  }

  Status Join(int index, int other) {
    Member& one = RootOf(index);
    Member& two = RootOf(other);
    if (!one.wanted.AgreesWith(two.wanted)) {
      return AtNode(
          *members_[index].node,
          InvalidArgument("it ties ", Quoted(one.wanted_by->name), " on ", one.wanted.ToString(),
                          " to ", Quoted(two.wanted_by->name), " on ", two.wanted.ToString()));
    }
    if (two.wanted == DeviceName()) two.wanted_by = one.wanted_by;
    two.wanted = two.wanted.FilledFrom(one.wanted);
    two.has_variable |= one.has_variable;
    one.parent = two.parent;
    return {};
  }

 private:
  std::vector<Member> members_;
  std::unordered_map<std::string, int> indices_;
};

Status JoinByEdges(const Topology& topology, Groups& groups) {
  for (int node = 0; node < std::ssize(topology.nodes); ++node) {
    const Topology::NodeInfo& info = topology.nodes[node];
    for (size_t i = 0; i < info.sources.size(); ++i) {
      const int source = info.sources[i].node;
      if (IsDeviceBound(info.inputs[i]) || ReachesSomeIterations(topology.nodes[source].role) ||
          info.role == Role::kRetval) {
        HR_RETURN_IF_ERROR(groups.Join(node, source));
      }
    }
    for (const int source : info.controls) {
      if (ReachesSomeIterations(topology.nodes[source].role))
        HR_RETURN_IF_ERROR(groups.Join(node, source));
    }
  }
  return {};
}

}  // namespace

StatusOr<std::vector<int>> Placer::Place(const Graph& part, const Topology& topology,
                                         const Graph& whole) {
  Groups groups;
  const auto add = [&](const Node& node, bool follows) {
    const auto earlier = variables_.find(node.name);
    return groups.Add(node, follows,
                      earlier == variables_.end() ? nullptr : &devices_[earlier->second]);
  };
  const std::span<const Node> nodes = part.nodes();
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Topology::NodeInfo& info = topology.nodes[i];
    HR_RETURN_IF_ERROR(add(nodes[i], ReachesSomeIterations(info.role) ||
                                         std::ranges::any_of(info.inputs, IsDeviceBound)));
  }
  HR_RETURN_IF_ERROR(JoinByEdges(topology, groups));
  for (int i = 0; i < groups.size(); ++i) {
    for (const std::string& colocation : ops::AttrReader(groups[i].node->attrs).Strings("_class")) {
      if (!colocation.starts_with(kColocationPrefix)) continue;
      const std::string name = colocation.substr(kColocationPrefix.size());
      if (groups.IndexOf(name) < 0) {
        if (!whole.Find(name)) continue;
        HR_RETURN_IF_ERROR(add(*whole.Find(name), false));
      }
      const Status joined = groups.Join(i, groups.IndexOf(name));
      if (!is_soft_) HR_RETURN_IF_ERROR(joined);
    }
  }
  // Groups without a variable honour a follower's request. A variable's device must not depend on
  // which nodes use it.
  for (int i = 0; i < std::ssize(nodes); ++i) {
    Groups::Member& root = groups.RootOf(i);
    const DeviceName combined = root.wanted.FilledFrom(groups[i].preferred);
    if (root.has_variable || combined == root.wanted ||
        !root.wanted.AgreesWith(groups[i].preferred))
      continue;
    if (Choose(combined).ok()) root.wanted = combined;
  }

  std::vector<int> placement;
  std::map<std::string, int> chosen;
  for (int i = 0; i < std::ssize(nodes); ++i) {
    const Groups::Member& root = groups.RootOf(i);
    const auto [known, is_new] = chosen.try_emplace(root.wanted.ToString());
    if (is_new) {
      const StatusOr<int> device = Choose(root.wanted);
      HR_RETURN_IF_ERROR(AtNode(*root.wanted_by, device.status()));
      known->second = *device;
    }
    placement.push_back(known->second);
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (IsVariable(nodes[i]) && nodes[i].inputs.empty()) variables_[nodes[i].name] = placement[i];
  }
  return placement;
}

StatusOr<int> Placer::Choose(const DeviceName& wanted) const {
  const DeviceName task{wanted.job, wanted.replica, wanted.task};
  for (const DeviceName* name : {&wanted, is_soft_ ? &task : &wanted}) {
    const auto found = std::ranges::find_if(
        devices_, [&](const DeviceName& each) { return each.AgreesWith(*name); });
    if (found != devices_.end()) return static_cast<int>(found - devices_.begin());
  }
  std::string list;
  for (size_t i = 0; i < std::min(devices_.size(), kListedMax); ++i) {
    absl::StrAppend(&list, i == 0 ? "" : ", ", devices_[i].ToString());
  }
  if (devices_.size() > kListedMax)
    absl::StrAppend(&list, " and ", devices_.size() - kListedMax, " more");
  return InvalidArgument("it asks for ", wanted.ToString(), ", but the session's CPUs are ", list);
}

}  // namespace headrace::graph
