#include "headrace/session/master/step.h"

#include <algorithm>

#include "headrace/base/random.h"
#include "headrace/graph/graph_proto.h"
#include "headrace/session/wire.h"

namespace headrace::session {
namespace {

Status CheckFeed(const Plan::Feed& feed, const StatusOr<ops::Value>& value) {
  HR_RETURN_IF_ERROR(value.status());
  if (!feed.type) return {};
  const bool is_tensor = value->is_tensor();
  if (value->type() == feed.type && (!is_tensor || ops::Fits(value->tensor().shape(), feed.shape)))
    return {};
  return InvalidArgument(
      "it must be fed ", TypeName(*feed.type), feed.shape ? ops::Describe(feed.shape) : "",
      ", not ", TypeName(value->type()), is_tensor ? ops::Describe(value->tensor().shape()) : "");
}

StatusOr<rpc::Pieces> RequestFor(const Plan& plan, const Plan::Part& part, int64_t step,
                                 const Round& round, const std::vector<int>& places) {
  tf::RunGraphRequest request;
  request.set_session(plan.team->handle);
  request.set_session_was_created(true);
  request.set_graph(part.handle);
  request.set_step(step);
  request.set_errors_in_body(true);
  request.set_is_partial(round.is_partial);
  request.set_is_last_partial(round.is_partial && round.is_last);
  if (round.options.trace_level() > 0) request.mutable_options()->set_record_timeline(true);
  for (const graph::Share::Port& port : part.share.fetches) {
    if (places[port.index] >= 0) request.add_fetch_keys(port.key);
  }
  std::vector<Named> feeds;
  for (const graph::Share::Port& port : part.share.feeds) {
    if (round.feeds[port.index]) feeds.push_back({port.key, *round.feeds[port.index]});
  }
  return Pack(request, kGraphFeeds, feeds);
}

// What the tasks' answers add up to.
struct Reaping {
  Status Read(const Plan::Part& part, const rpc::Pieces& pieces, Allocator& allocator) {
    tf::RunGraphResponse response;
    HR_ASSIGN_OR_RETURN(std::vector<Unpacked> items,
                        Unpack(pieces, response, kNamedFetches, allocator));
    HR_RETURN_IF_ERROR(StatusIn(response));
    if (response.has_trace()) harvest.metadata.mutable_trace()->MergeFrom(response.trace());
    std::ranges::sort(items, {}, &Unpacked::name);
    for (const graph::Share::Port& port : part.share.fetches) {
      if (places[port.index] < 0) continue;
      Named& fetch = harvest.fetches[places[port.index]];
      const auto found = std::ranges::lower_bound(items, port.key, {}, &Unpacked::name);
      if (found == items.end() || found->name != port.key)
        return Error(StatusCode::kInternal, "it has left out ", fetch.name);
      HR_ASSIGN_OR_RETURN(fetch.value, std::move(found->value));
    }
    return {};
  }

  std::vector<int> places;  // Of the plan's fetches among the round's, or -1.
  Harvest harvest;
};

void Clean(const Plan& plan, int64_t step, bool went_well) {
  tf::StepRequest request;
  request.set_step(step);
  for (const Plan::Part& part : plan.parts) {
    const Peer& peer = plan.team->peers[part.share.task];
    if (!went_well || !peer.status.frees_steps()) Tell(peer, kCleanupGraph, request);
  }
}

// Marks the first of that name that is not marked yet.
StatusOr<int> Claim(const std::vector<std::string>& names, std::vector<bool>& marks,
                    const std::string& name, const char* use) {
  for (int i = 0; i < std::ssize(names); ++i) {
    if (names[i] != name || marks[i]) continue;
    marks[i] = true;
    return i;
  }
  return InvalidArgument(Quoted(name), " has been ", use,
                         " already, or the partial run was not set up for that");
}

}  // namespace

Status AddFeed(const Plan& plan, size_t index, StatusOr<ops::Value> value, Round& round) {
  if (const Status status = CheckFeed(plan.feeds[index], value); !status.ok()) {
    const std::string& name = plan.wanted.feeds[index];
    return graph::AtNode(name.substr(0, name.find(':')), plan.feeds[index].op, status);
  }
  round.feeds[index] = *std::move(value);
  return {};
}

int64_t NewStepId() {
  // TensorFlow keeps the highest bits for collectives.
  static std::atomic<uint64_t> last = Entropy();
  return static_cast<int64_t>(Scramble(++last) >> 8);
}

void RunRound(const Facilities& facilities, const PlanPtr& plan, int64_t step, const Round& round,
              const Cancellation& cancellation, std::function<void(StatusOr<Harvest>)> done) {
  const auto reaping = std::make_shared<Reaping>();
  reaping->places.assign(plan->wanted.fetches.size(), -1);
  for (const int fetch : round.fetches) {
    reaping->places[fetch] = static_cast<int>(reaping->harvest.fetches.size());
    reaping->harvest.fetches.push_back({plan->wanted.fetches[fetch]});
  }
  std::vector<Errand> errands;
  for (const Plan::Part& part : plan->parts) {
    if (round.options.output_partitions())
      graph::EncodeNodes(part.share.nodes, *reaping->harvest.metadata.add_partitions());
    errands.push_back({&plan->team->peers[part.share.task], kRunGraph,
                       RequestFor(*plan, part, step, round, reaping->places),
                       [&reaping = *reaping, &part, &facilities](const rpc::Pieces& pieces) {
                         return reaping.Read(part, pieces, facilities.allocator);
                       }});
  }
  RunErrands(std::move(errands), {"a step", cancellation}, facilities.alarms,
             [plan, step, reaping, is_partial = round.is_partial, is_last = round.is_last,
              done = std::move(done)](const Status& status) {
               status.ok() ? done(std::move(reaping->harvest)) : done(status);
               if (is_last || !status.ok()) Clean(*plan, step, status.ok() && !is_partial);
             });
}

void Abandon(const Plan& plan, int64_t step) { Clean(plan, step, false); }

PartialRun::PartialRun(PlanPtr plan)
    : plan_(std::move(plan)),
      is_fed_(plan_->feeds.size()),
      is_fetched_(plan_->wanted.fetches.size()) {}

StatusOr<Round> PartialRun::NextRound(std::vector<Unpacked> feeds,
                                      const tf::RunStepRequest& request) {
  const graph::Wanted& wanted = plan_->wanted;
  Round round{.feeds = decltype(Round::feeds)(wanted.feeds.size()),
              .is_partial = true,
              .options = request.options()};
  std::lock_guard lock(mutex_);
  std::vector<bool> is_fed = is_fed_;
  std::vector<bool> is_fetched = is_fetched_;
  for (auto& [name, value] : feeds) {
    HR_ASSIGN_OR_RETURN(const int index, Claim(wanted.feeds, is_fed, name, "fed"));
    HR_RETURN_IF_ERROR(AddFeed(*plan_, index, std::move(value), round));
  }
  for (const std::string& name : request.fetches()) {
    HR_ASSIGN_OR_RETURN(const int index, Claim(wanted.fetches, is_fetched, name, "fetched"));
    for (const int feed : plan_->needs[index]) {
      if (!is_fed[feed])
        return InvalidArgument(Quoted(name), " cannot be fetched before ",
                               Quoted(wanted.feeds[feed]), " is fed");
    }
    round.fetches.push_back(index);
  }
  is_fed_ = std::move(is_fed);
  is_fetched_ = std::move(is_fetched);
  const auto all = [](const std::vector<bool>& marks) {
    return std::ranges::count(marks, false) == 0;
  };
  round.is_last = all(is_fed_) && all(is_fetched_);
  return round;
}

}  // namespace headrace::session
