#include "headrace/session/master/step.h"

#include <algorithm>

#include "headrace/base/random.h"
#include "headrace/graph/graph_proto.h"
#include "headrace/session/wire.h"

namespace headrace::session {
namespace {

Status CheckFeed(const StepPlan::Feed& feed, const StatusOr<ops::Value>& value) {
  HR_RETURN_IF_ERROR(value.status());
  if (!feed.type) return {};
  const bool is_tensor = value->is_tensor();
  if (value->type() == feed.type && (!is_tensor || ops::Fits(value->tensor().shape(), feed.shape)))
    return {};
  return InvalidArgument(
      "it must be fed ", TypeName(*feed.type), feed.shape ? ops::Describe(feed.shape) : "",
      ", not ", TypeName(value->type()), is_tensor ? ops::Describe(value->tensor().shape()) : "");
}

StatusOr<rpc::Payload> RequestFor(const StepPlan& plan, const StepPlan::Part& part, int64_t step,
                                  const StepInput& input, const std::vector<int>& positions) {
  tf::RunGraphRequest request;
  request.set_session(plan.group->handle);
  request.set_session_was_created(true);
  request.set_graph(part.handle);
  request.set_step(step);
  request.set_errors_in_body(true);
  request.set_is_partial(input.is_partial);
  request.set_is_last_partial(input.is_partial && input.is_last);
  if (input.options.trace_level() > 0) request.mutable_options()->set_record_timeline(true);
  for (const graph::Subgraph::Port& port : part.subgraph.fetches) {
    if (positions[port.index] >= 0) request.add_fetch_keys(port.key);
  }
  std::vector<NamedValue> feeds;
  for (const graph::Subgraph::Port& port : part.subgraph.feeds) {
    if (input.feeds[port.index]) feeds.push_back({port.key, *input.feeds[port.index]});
  }
  return Pack(request, kGraphFeeds, feeds);
}

// Merges the tasks' responses into a StepOutput.
struct OutputCollector {
  Status Read(const StepPlan::Part& part, const rpc::Payload& payload, Allocator& allocator) {
    tf::RunGraphResponse response;
    HR_ASSIGN_OR_RETURN(std::vector<ReceivedValue> items,
                        Unpack(payload, response, kNamedFetches, allocator));
    HR_RETURN_IF_ERROR(StatusIn(response));
    if (response.has_trace()) output.metadata.mutable_trace()->MergeFrom(response.trace());
    std::ranges::sort(items, {}, &ReceivedValue::name);
    for (const graph::Subgraph::Port& port : part.subgraph.fetches) {
      if (positions[port.index] < 0) continue;
      NamedValue& fetch = output.fetches[positions[port.index]];
      const auto found = std::ranges::lower_bound(items, port.key, {}, &ReceivedValue::name);
      if (found == items.end() || found->name != port.key)
        return Error(StatusCode::kInternal, "it has left out ", fetch.name);
      HR_ASSIGN_OR_RETURN(fetch.value, std::move(found->value));
    }
    return {};
  }

  std::vector<int> positions;  // For each of the plan's fetches, its index in `output`, or -1.
  StepOutput output;
};

void CleanUp(const StepPlan& plan, int64_t step, bool succeeded) {
  tf::StepRequest request;
  request.set_step(step);
  for (const StepPlan::Part& part : plan.parts) {
    const Peer& peer = plan.group->peers[part.subgraph.task];
    if (!succeeded || !peer.status.frees_steps()) CallAndForget(peer, kCleanupGraph, request);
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

Status AddFeed(const StepPlan& plan, size_t index, StatusOr<ops::Value> value, StepInput& input) {
  if (const Status status = CheckFeed(plan.feeds[index], value); !status.ok()) {
    const std::string& name = plan.signature.feeds[index];
    return graph::AtNode(name.substr(0, name.find(':')), plan.feeds[index].op, status);
  }
  input.feeds[index] = *std::move(value);
  return {};
}

int64_t NewStepId() {
  // TensorFlow keeps the highest bits for collectives.
  static std::atomic<uint64_t> last = Entropy();
  return static_cast<int64_t>(Scramble(++last) >> 8);
}

void RunOnWorkers(const ServerContext& context, const StepPlanPtr& plan, int64_t step,
                  const StepInput& input, const Cancellation& cancellation,
                  std::function<void(StatusOr<StepOutput>)> done) {
  const auto collector = std::make_shared<OutputCollector>();
  collector->positions.assign(plan->signature.fetches.size(), -1);
  for (const int fetch : input.fetches) {
    collector->positions[fetch] = static_cast<int>(collector->output.fetches.size());
    collector->output.fetches.push_back({plan->signature.fetches[fetch]});
  }
  std::vector<FanOutCall> calls;
  for (const StepPlan::Part& part : plan->parts) {
    if (input.options.output_partitions())
      graph::EncodeNodes(part.subgraph.nodes, *collector->output.metadata.add_partitions());
    calls.push_back({&plan->group->peers[part.subgraph.task], kRunGraph,
                     RequestFor(*plan, part, step, input, collector->positions),
                     [&collector = *collector, &part, &context](const rpc::Payload& payload) {
                       return collector.Read(part, payload, context.allocator);
                     }});
  }
  FanOut(std::move(calls), {"a step", cancellation}, context.timers,
         [plan, step, collector, is_partial = input.is_partial, is_last = input.is_last,
          done = std::move(done)](const Status& status) {
           status.ok() ? done(std::move(collector->output)) : done(status);
           if (is_last || !status.ok()) CleanUp(*plan, step, status.ok() && !is_partial);
         });
}

void Abandon(const StepPlan& plan, int64_t step) { CleanUp(plan, step, /*succeeded=*/false); }

PartialRun::PartialRun(StepPlanPtr plan)
    : plan_(std::move(plan)),
      is_fed_(plan_->feeds.size()),
      is_fetched_(plan_->signature.fetches.size()) {}

StatusOr<StepInput> PartialRun::NextInput(std::vector<ReceivedValue> feeds,
                                          const tf::RunStepRequest& request) {
  const graph::Signature& signature = plan_->signature;
  StepInput input{.feeds = decltype(StepInput::feeds)(signature.feeds.size()),
                  .is_partial = true,
                  .options = request.options()};
  std::lock_guard lock(mutex_);
  std::vector<bool> is_fed = is_fed_;
  std::vector<bool> is_fetched = is_fetched_;
  for (auto& [name, value] : feeds) {
    HR_ASSIGN_OR_RETURN(const int index, Claim(signature.feeds, is_fed, name, "fed"));
    HR_RETURN_IF_ERROR(AddFeed(*plan_, index, std::move(value), input));
  }
  for (const std::string& name : request.fetches()) {
    HR_ASSIGN_OR_RETURN(const int index, Claim(signature.fetches, is_fetched, name, "fetched"));
    for (const int feed : plan_->needs[index]) {
      if (!is_fed[feed])
        return InvalidArgument(Quoted(name), " cannot be fetched before ",
                               Quoted(signature.feeds[feed]), " is fed");
    }
    input.fetches.push_back(index);
  }
  is_fed_ = std::move(is_fed);
  is_fetched_ = std::move(is_fetched);
  const auto all = [](const std::vector<bool>& marks) {
    return std::ranges::count(marks, false) == 0;
  };
  input.is_last = all(is_fed_) && all(is_fetched_);
  return input;
}

}  // namespace headrace::session
