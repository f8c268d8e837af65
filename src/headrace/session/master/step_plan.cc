#include "headrace/session/master/step_plan.h"

#include "headrace/graph/graph_proto.h"
#include "headrace/session/wire.h"

namespace headrace::session {
namespace {

using graph::Role;

// A stock task may have other devices too, but which ops run on those is not known here.
std::vector<graph::TaskDevice> CpusOf(const WorkerGroup& group) {
  std::vector<graph::TaskDevice> devices;
  for (int task = 0; task < std::ssize(group.peers); ++task) {
    for (const tf::Device& device : group.peers[task].status.devices()) {
      if (device.type() == "CPU") devices.push_back({device.name(), device.incarnation(), task});
    }
  }
  return devices;
}

std::vector<DeviceName> NamesOf(const std::vector<graph::TaskDevice>& devices) {
  std::vector<DeviceName> names;
  names.reserve(devices.size());
  for (const graph::TaskDevice& device : devices)
    names.push_back(*DeviceName::Parse(device.device));
  return names;
}

int IndexIn(const graph::Node& node) {
  return static_cast<int>(ops::AttrReader(node.attrs).Int("index"));
}

std::vector<int> FeedsBefore(const graph::Graph& graph, const graph::Topology& topology, int last) {
  std::vector<int> feeds;
  std::vector<bool> seen(topology.nodes.size());
  for (std::vector<int> open = {last}; !open.empty();) {
    const int node = open.back();
    open.pop_back();
    if (seen[node]) continue;
    seen[node] = true;
    const graph::Topology::NodeInfo& info = topology.nodes[node];
    if (info.role == Role::kArg) feeds.push_back(IndexIn(graph.nodes()[node]));
    for (const graph::OutputRef& source : info.sources) open.push_back(source.node);
    open.insert(open.end(), info.controls.begin(), info.controls.end());
  }
  return feeds;
}

}  // namespace

StepPlan::~StepPlan() {
  if (group->closed.cancelled()) return;
  tf::DeregisterGraphRequest request;
  request.set_session(group->handle);
  request.set_session_was_created(true);
  for (const Part& part : parts) {
    request.set_graph(part.handle);
    if (!part.handle.empty())
      CallAndForget(group->peers[part.subgraph.task], kDeregisterGraph, request);
  }
}

StepPlanner::StepPlanner(WorkerGroupPtr group, graph::Graph graph, bool is_soft)
    : group_(std::move(group)),
      devices_(CpusOf(*group_)),
      placer_(NamesOf(devices_), is_soft),
      graph_(std::move(graph)) {}

StatusOr<int64_t> StepPlanner::Extend(graph::Graph more, int64_t version) {
  std::lock_guard lock(mutex_);
  if (version != version_) {
    return Error(StatusCode::kAborted, "the session's graph is at version ", version_, ", not ",
                 version);
  }
  HR_RETURN_IF_ERROR(graph_.Extend(std::move(more)));
  return ++version_;
}

StatusOr<std::shared_ptr<StepPlan>> StepPlanner::Make(const graph::Signature& signature,
                                                      bool is_partial) {
  std::lock_guard lock(mutex_);
  HR_ASSIGN_OR_RETURN(const graph::Graph part, graph::Prune(graph_, signature));
  HR_ASSIGN_OR_RETURN(const graph::Topology topology, graph::Analyze(part));
  auto plan = std::make_shared<StepPlan>();
  plan->group = group_;
  plan->signature = signature;
  plan->feeds.resize(signature.feeds.size());
  plan->needs.resize(signature.fetches.size());
  for (int i = 0; i < std::ssize(topology.nodes); ++i) {
    const graph::Node& node = part.nodes()[i];
    const Role role = topology.nodes[i].role;
    if (role == Role::kArg) {
      const std::string& fed = signature.feeds[IndexIn(node)];
      plan->feeds[IndexIn(node)] = {topology.nodes[i].outputs[0].type,
                                    ops::AttrReader(node.attrs).ShapeAt("shape"),
                                    graph_.Find(graph::Endpoint::Parse(fed)->node)->op};
    } else if (role == Role::kRetval && is_partial) {
      plan->needs[IndexIn(node)] = FeedsBefore(part, topology, i);
    }
  }
  HR_ASSIGN_OR_RETURN(const std::vector<int> placement, placer_.Place(part, topology, graph_));
  HR_ASSIGN_OR_RETURN(
      std::vector<graph::Subgraph> subgraphs,
      graph::Partition(part, topology, placement, devices_, absl::StrCat("plan_", ++plans_made_)));
  for (graph::Subgraph& subgraph : subgraphs) plan->parts.push_back({std::move(subgraph)});
  return plan;
}

void Register(const std::shared_ptr<StepPlan>& plan, const Cancellation& cancellation,
              TimerQueue& timers, std::function<void(StatusOr<StepPlanPtr>)> done) {
  std::vector<FanOutCall> calls;
  for (StepPlan::Part& part : plan->parts) {
    tf::RegisterGraphRequest request;
    request.set_session(plan->group->handle);
    request.set_session_was_created(true);
    graph::EncodeNodes(part.subgraph.nodes, *request.mutable_graph());
    calls.push_back({&plan->group->peers[part.subgraph.task], kRegisterGraph, Pack(request),
                     [&part](const rpc::Payload& payload) {
                       tf::HandleResponse response;
                       HR_RETURN_IF_ERROR(Unpack(payload, response));
                       part.handle = response.handle();
                       return Status();
                     }});
  }
  FanOut(std::move(calls), {"a step", cancellation}, timers,
         [plan, done = std::move(done)](const Status& status) {
           status.ok() ? done(plan) : done(status);
         });
}

}  // namespace headrace::session
