#include "headrace/graph/partition.h"

#include <set>

#include "absl/strings/str_replace.h"
#include "headrace/ops/tensor_proto.h"

namespace headrace::graph {
namespace {

// A constant of up to this size is copied to whoever needs it, and not sent in each step.
constexpr size_t kCopiedBytesMax = 4096;
constexpr int kControl = -1;  // As an output's number.

Attrs Typed(Type type, Attrs attrs = {}) {
  attrs["T"] = Attr::Of(type);
  return attrs;
}

Attrs ConstantFalse() {
  return {{"dtype", Attr::Of(Type::kBool)},
          {"value", Attr::Of(Tensor(DType::kBool, {}, Buffer::CopyOf({"\0", 1})))}};
}

// The copies of a function share its constants here, but a message would spell out each.
Status CheckConstants(const Share& share) {
  size_t bytes = 0;
  for (const Node& node : share.nodes) {
    bytes += ConstantBytes(node);
    if (bytes <= ops::kMessageBytesMax) continue;
    return AtNode(node,
                  Error(StatusCode::kResourceExhausted, "a step's constants on one task may have ",
                        ops::kMessageBytesMax, " bytes, counting a function's at each call"));
  }
  return {};
}

class Cutter {
 public:
  Cutter(const Graph& graph, const Wiring& wiring, const std::vector<int>& places,
         const std::vector<Host>& hosts, const std::string& label)
      : graph_(graph),
        facts_(wiring.nodes),
        frames_(wiring.frames),
        places_(places),
        hosts_(hosts),
        label_(label) {}

  StatusOr<std::vector<Share>> Run() {
    const std::vector<int> kept = Kept();
    std::vector<std::set<int>> members(frames_.size());
    for (const int node : kept) {
      for (int frame : {facts_[node].frame, facts_[node].output_frame}) {
        for (; frame != 0; frame = frames_[frame].parent) members[frame].insert(places_[node]);
      }
    }
    // A loop comes after its parent.
    for (int frame = 1; frame < std::ssize(frames_); ++frame) {
      if (members[frame].size() < 2) continue;
      if (frames_[frame].loop_cond < 0) {
        return InvalidArgument("the loop ", Quoted(frames_[frame].name),
                               " spans devices, but has no LoopCond");
      }
      for (const int host : members[frame]) AddPulse(frame, host);
    }
    for (const int node : kept) Copy(node);
    std::vector<Share> shares;
    shares.reserve(shares_.size());
    for (auto& [task, share] : shares_) {
      HR_RETURN_IF_ERROR(CheckConstants(share));
      shares.push_back(std::move(share));
    }
    return shares;
  }

 private:
  const Node& NodeAt(int index) const { return graph_.nodes()[index]; }

  // Whether it is put wherever it is used.
  bool Floats(int index) const {
    const Node& node = NodeAt(index);
    if (facts_[index].role == Role::kArg) return true;
    if (node.op != "Const" || !node.controls.empty()) return false;
    const std::optional<Tensor> value = ops::AttrReader(node.attrs).TensorAt("value");
    return value && value->ByteSize() <= kCopiedBytesMax;
  }

  // All nodes of a share run, so one that only gathers others would cost messages for nothing.
  std::vector<int> Kept() const {
    std::vector<int> waiters(facts_.size());
    for (const Wiring::Facts& facts : facts_) {
      for (const int source : facts.controls) ++waiters[source];
    }
    const auto is_idle = [&](int node) { return waiters[node] == 0 && NodeAt(node).op == "NoOp"; };
    std::vector<int> dropped;
    for (int node = 0; node < std::ssize(facts_); ++node) {
      if (is_idle(node)) dropped.push_back(node);
    }
    for (size_t i = 0; i < dropped.size(); ++i) {
      for (const int source : facts_[dropped[i]].controls) {
        --waiters[source];
        if (is_idle(source)) dropped.push_back(source);
      }
    }
    std::vector<int> kept;
    for (int node = 0; node < std::ssize(facts_); ++node) {
      if (!is_idle(node) && !Floats(node)) kept.push_back(node);
    }
    return kept;
  }

  Share& ShareOf(int host) {
    Share& share = shares_[hosts_[host].task];
    share.task = hosts_[host].task;
    return share;
  }

  std::string NewName() { return graph_.FreeName(absl::StrCat(label_, "/", ++last_name_, "_")); }

  std::string Add(int host, Node node) {
    if (node.name.empty()) node.name = NewName();
    node.device = hosts_[host].device;
    node.attrs.erase("_class");
    return ShareOf(host).nodes.emplace_back(std::move(node)).name;
  }

  Crossing Between(int from, int to) {
    return {hosts_[from].device, hosts_[from].incarnation, hosts_[to].device,
            absl::StrCat("edge_", ++last_name_)};
  }

  Crossing OpenPort(int node, int host, std::vector<Share::Port>& ports) {
    Crossing crossing = Between(host, host);
    crossing.is_clients = true;
    // Errors tell of a fetch by its key's name.
    for (const Endpoint& fetched : NodeAt(node).inputs) {
      crossing.name =
          absl::StrCat(absl::StrReplaceAll(fetched.ToString(), {{";", "_"}}), "#", last_name_);
    }
    ports.push_back(
        {static_cast<int>(ops::AttrReader(NodeAt(node).attrs).Int("index")), crossing.Key()});
    return crossing;
  }

  std::string AddReceiver(int host, const Crossing& crossing, Type type, int frame) {
    Node node{.op = "_Recv", .attrs = crossing.ToAttrs()};
    node.attrs["tensor_type"] = Attr::Of(type);
    if (frame != 0) node.controls = {pulses_.at({frame, host})};
    return Add(host, std::move(node));
  }

  // A loop of its own that turns as the real one does. Its Merge runs once in each iteration, even
  // the last, and so puts the device's receivers there.
  void AddPulse(int frame, int host) {
    const Wiring::Frame& loop = frames_[frame];
    // A parent loop that has this one's devices has a pulse on each.
    const std::string start = loop.parent == 0
                                  ? Add(host, {.op = "Const", .attrs = ConstantFalse()})
                                  : pulses_.at({loop.parent, host});
    const std::string enter =
        Add(host, {.op = "Enter",
                   .inputs = {{start}},
                   .attrs = Typed(Type::kBool,
                                  {{"frame_name", Attr::String(loop.name)},
                                   {"parallel_iterations", Attr::Int(loop.parallel_iterations)}})});
    const std::string next = NewName();
    const std::string merge = pulses_[{frame, host}] =
        Add(host, {.op = "Merge",
                   .inputs = {{enter}, {next}},
                   .attrs = Typed(Type::kBool, {{"N", Attr::Int(2)}})});
    const std::string fork = Add(host, {.op = "Switch",
                                        .inputs = {{merge}, Reach({loop.loop_cond, 0}, host)},
                                        .attrs = Typed(Type::kBool)});
    Add(host,
        {.name = next, .op = "NextIteration", .inputs = {{fork, 1}}, .attrs = Typed(Type::kBool)});
  }

  // What stands for `wire` on `host`.
  Endpoint Reach(Wire wire, int host) {
    const bool floats = Floats(wire.node);
    if (floats) wire.output = 0;
    if (!floats && places_[wire.node] == host) return {NodeAt(wire.node).name, wire.output};
    const auto [found, is_new] = reached_.try_emplace({wire, host});
    if (is_new) found->second = floats ? Settle(wire.node, host) : Carry(wire, host);
    return {found->second};
  }

  std::string Settle(int index, int host) {
    if (facts_[index].role == Role::kArg) {
      return AddReceiver(host, OpenPort(index, host, ShareOf(host).feeds),
                         facts_[index].outputs[0].type, 0);
    }
    Node copy = NodeAt(index);
    if (host != places_[index]) copy.name.clear();
    return Add(host, std::move(copy));
  }

  std::string Carry(Wire wire, int host) {
    const int from = places_[wire.node];
    const bool is_control = wire.output == kControl;
    const Type type = is_control ? Type::kBool : facts_[wire.node].outputs[wire.output].type;
    Endpoint source{NodeAt(wire.node).name, wire.output};
    if (is_control)
      source = {Add(from, {.op = "Const", .controls = {source.node}, .attrs = ConstantFalse()})};
    const Crossing crossing = Between(from, host);
    Add(from, {.op = "_Send", .inputs = {source}, .attrs = Typed(type, crossing.ToAttrs())});
    const std::string receiver = AddReceiver(host, crossing, type, facts_[wire.node].output_frame);
    // A receiver's control edges are alive even if its value is dead.
    return is_control ? Add(host, {.op = "Identity", .inputs = {{receiver}}, .attrs = Typed(type)})
                      : receiver;
  }

  void Copy(int index) {
    const int host = places_[index];
    const Wiring::Facts& facts = facts_[index];
    Node node = NodeAt(index);
    for (size_t i = 0; i < facts.sources.size(); ++i)
      node.inputs[i] = Reach(facts.sources[i], host);
    for (size_t i = 0; i < facts.controls.size(); ++i)
      node.controls[i] = Reach({facts.controls[i], kControl}, host).node;
    if (facts.role == Role::kRetval) {
      node = {.op = "_Send",
              .inputs = node.inputs,
              .attrs = Typed(facts.inputs[0].type,
                             OpenPort(index, host, ShareOf(host).fetches).ToAttrs())};
    }
    Add(host, std::move(node));
  }

  const Graph& graph_;
  const std::vector<Wiring::Facts>& facts_;
  const std::vector<Wiring::Frame>& frames_;
  const std::vector<int>& places_;
  const std::vector<Host>& hosts_;
  const std::string& label_;
  int last_name_ = 0;
  std::map<int, Share> shares_;                          // By task.
  std::map<std::pair<int, int>, std::string> pulses_;    // By frame and host.
  std::map<std::pair<Wire, int>, std::string> reached_;  // With the host.
};

}  // namespace

StatusOr<std::vector<Share>> Partition(const Graph& graph, const Wiring& wiring,
                                       const std::vector<int>& places,
                                       const std::vector<Host>& hosts, const std::string& label) {
  return Cutter(graph, wiring, places, hosts, label).Run();
}

}  // namespace headrace::graph
