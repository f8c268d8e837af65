#include "headrace/session/master/plan.h"

#include "headrace/graph/graph_proto.h"
#include "headrace/session/wire.h"

namespace headrace::session {
namespace {

using graph::Role;

// A stock task may have other devices too, but which ops run on those is not known here.
std::vector<graph::Host> CpusOf(const Team& team) {
  std::vector<graph::Host> hosts;
  for (int task = 0; task < std::ssize(team.peers); ++task) {
    for (const tf::Device& device : team.peers[task].status.devices()) {
      if (device.type() == "CPU") hosts.push_back({device.name(), device.incarnation(), task});
    }
  }
  return hosts;
}

std::vector<DeviceName> NamesOf(const std::vector<graph::Host>& hosts) {
  std::vector<DeviceName> names;
  names.reserve(hosts.size());
  for (const graph::Host& host : hosts) names.push_back(*DeviceName::Parse(host.device));
  return names;
}

int IndexIn(const graph::Node& node) {
  return static_cast<int>(ops::AttrReader(node.attrs).Int("index"));
}

std::vector<int> FeedsBefore(const graph::Graph& graph, const graph::Wiring& wiring, int last) {
  std::vector<int> feeds;
  std::vector<bool> seen(wiring.nodes.size());
  for (std::vector<int> open = {last}; !open.empty();) {
    const int node = open.back();
    open.pop_back();
    if (seen[node]) continue;
    seen[node] = true;
    const graph::Wiring::Facts& facts = wiring.nodes[node];
    if (facts.role == Role::kArg) feeds.push_back(IndexIn(graph.nodes()[node]));
    for (const graph::Wire& source : facts.sources) open.push_back(source.node);
    open.insert(open.end(), facts.controls.begin(), facts.controls.end());
  }
  return feeds;
}

}  // namespace

Plan::~Plan() {
  if (team->closed.cancelled()) return;
  tf::DeregisterGraphRequest request;
  request.set_session(team->handle);
  request.set_session_was_created(true);
  for (const Part& part : parts) {
    request.set_graph(part.handle);
    if (!part.handle.empty()) Tell(team->peers[part.share.task], kDeregisterGraph, request);
  }
}

Planner::Planner(TeamPtr team, graph::Graph graph, bool is_soft)
    : team_(std::move(team)),
      hosts_(CpusOf(*team_)),
      placer_(NamesOf(hosts_), is_soft),
      graph_(std::move(graph)) {}

StatusOr<int64_t> Planner::Extend(graph::Graph more, int64_t version) {
  if (version != version_) {
    return Error(StatusCode::kAborted, "the session's graph is at version ", version_, ", not ",
                 version);
  }
  HR_RETURN_IF_ERROR(graph_.Extend(std::move(more)));
  return ++version_;
}

StatusOr<std::shared_ptr<Plan>> Planner::Make(const graph::Wanted& wanted, bool is_partial) {
  HR_ASSIGN_OR_RETURN(const graph::Graph part, graph::Prune(graph_, wanted));
  HR_ASSIGN_OR_RETURN(const graph::Wiring wiring, graph::Analyze(part));
  auto plan = std::make_shared<Plan>();
  plan->team = team_;
  plan->wanted = wanted;
  plan->feeds.resize(wanted.feeds.size());
  plan->needs.resize(wanted.fetches.size());
  for (int i = 0; i < std::ssize(wiring.nodes); ++i) {
    const graph::Node& node = part.nodes()[i];
    const Role role = wiring.nodes[i].role;
    if (role == Role::kArg) {
      const std::string& fed = wanted.feeds[IndexIn(node)];
      plan->feeds[IndexIn(node)] = {wiring.nodes[i].outputs[0].type,
                                    ops::AttrReader(node.attrs).ShapeAt("shape"),
                                    graph_.Find(graph::Endpoint::Parse(fed)->node)->op};
    } else if (role == Role::kRetval && is_partial) {
      plan->needs[IndexIn(node)] = FeedsBefore(part, wiring, i);
    }
  }
  HR_ASSIGN_OR_RETURN(const std::vector<int> places, placer_.Place(part, wiring, graph_));
  HR_ASSIGN_OR_RETURN(
      std::vector<graph::Share> shares,
      graph::Partition(part, wiring, places, hosts_, absl::StrCat("plan_", ++plans_made_)));
  for (graph::Share& share : shares) plan->parts.push_back({std::move(share)});
  return plan;
}

void Register(const std::shared_ptr<Plan>& plan, const Cancellation& cancellation, Alarms& alarms,
              std::function<void(StatusOr<PlanPtr>)> done) {
  std::vector<Errand> errands;
  for (Plan::Part& part : plan->parts) {
    tf::RegisterGraphRequest request;
    request.set_session(plan->team->handle);
    request.set_session_was_created(true);
    graph::EncodeNodes(part.share.nodes, *request.mutable_graph());
    errands.push_back({&plan->team->peers[part.share.task], kRegisterGraph, Pack(request),
                       [&part](const rpc::Pieces& pieces) {
                         tf::HandleResponse response;
                         HR_RETURN_IF_ERROR(Unpack(pieces, response));
                         part.handle = response.handle();
                         return Status();
                       }});
  }
  RunErrands(std::move(errands), {"a step", cancellation}, alarms,
             [plan, done = std::move(done)](const Status& status) {
               status.ok() ? done(plan) : done(status);
             });
}

}  // namespace headrace::session
