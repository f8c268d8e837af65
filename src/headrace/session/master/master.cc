#include "headrace/session/master/master.h"

#include <numeric>

#include "absl/time/time.h"
#include "headrace/graph/graph_proto.h"
#include "headrace/session/wire.h"

namespace headrace::session {
namespace {

// The master times out this much before its caller, so that the error can name the missing tasks.
constexpr std::chrono::milliseconds kAnswerTime(100);
constexpr std::chrono::hours kTimeoutMax(24 * 365);

std::vector<std::string> ToVector(const google::protobuf::RepeatedPtrField<std::string>& names) {
  return {names.begin(), names.end()};
}

template <typename Request>
graph::Signature SignatureOf(const Request& request) {
  return {ToVector(request.feeds()), ToVector(request.fetches()), ToVector(request.targets())};
}

int64_t TimeoutOf(const tf::RunOptions& options, const MasterSession& session) {
  return options.timeout_ms() > 0 ? options.timeout_ms() : session.timeout_ms();
}

Status AnswerHandle(const ServerCallPtr& call, const std::string& handle) {
  tf::HandleResponse response;
  response.set_handle(handle);
  return call->Respond(response);
}

}  // namespace

std::vector<Handler> Master::Handlers() {
  return {{kCreateSession, Parsing(this, &Master::CreateSession), true},
          {kExtendSession, Parsing(this, &Master::ExtendSession), true},
          {kCloseSession, Parsing(this, &Master::CloseSession)},
          {kListDevices, Parsing(this, &Master::ListDevices)},
          {kReset, Parsing(this, &Master::Reset)},
          {kRunStep, std::bind_front(&Master::RunStep, this)},
          {kPartialRunSetup, Parsing(this, &Master::PartialRunSetup)},
          {kMakeCallable, Parsing(this, &Master::MakeCallable)},
          {kRunCallable, std::bind_front(&Master::RunCallable, this)},
          {kReleaseCallable, Parsing(this, &Master::ReleaseCallable)}};
}

void Master::Sweep() {
  const Duration timeout = context_.options.session_timeout;
  if (timeout == Duration()) return;
  Close(sessions_.TakeIf([&](const MasterSession&, Duration idle) { return idle >= timeout; }),
        Error(StatusCode::kAborted, "the session has been idle for too long"), [] {});
  if (Clock::now() - last_keepalive_ < timeout / 4) return;
  last_keepalive_ = Clock::now();
  // A task that no step uses would time the session out. Any call that names the session resets its
  // timer, so this one deregisters a graph that does not exist.
  for (const WorkerGroupPtr& group : WorkerGroups()) {
    tf::DeregisterGraphRequest of_no_graph;
    of_no_graph.set_session(group->handle);
    for (const Peer& peer : std::span(group->peers).subspan(1)) {
      if (peer.status.frees_steps()) CallAndForget(peer, kDeregisterGraph, of_no_graph);
    }
  }
}

void Master::FailSessions(const Status& reason, const DeviceName& lost) {
  const auto is_lost = [&](const Peer& peer) {
    return lost.AgreesWith({.job = peer.task.job, .task = peer.task.index});
  };
  for (const WorkerGroupPtr& group : WorkerGroups()) {
    if (std::ranges::any_of(group->peers, is_lost)) group->closed.Cancel(reason);
  }
}

std::vector<WorkerGroupPtr> Master::WorkerGroups() {
  std::vector<WorkerGroupPtr> groups;
  sessions_.ForEach([&](const MasterSession& session) { groups.push_back(session.group()); });
  return groups;
}

void Master::Stop(const Status& reason, std::function<void()> done) {
  sessions_.Stop(reason);
  Close(sessions_.TakeAll(), reason, std::move(done));
}

void Master::Close(const std::vector<SessionPtr>& sessions, const Status& reason,
                   std::function<void()> done) {
  const std::shared_ptr<void> all(nullptr, [done = std::move(done)](void*) { done(); });
  for (const SessionPtr& session : sessions)
    CloseWorkerGroup(session->group(), reason, context_.timers, [all] {});
}

StatusOr<Master::SessionPtr> Master::Enter(const ServerCallPtr& call, const std::string& handle,
                                           int64_t request_id) {
  HR_RETURN_IF_ERROR(requests_.Admit(request_id));
  HR_ASSIGN_OR_RETURN(SessionPtr session, sessions_.Find(handle));
  call->Keep(session);
  call->Keep(session->group()->closed.PassTo(call->cancellation()));
  return session;
}

void Master::Limit(const ServerCallPtr& call, int64_t timeout_ms) {
  Duration timeout = kTimeoutMax;
  if (timeout_ms > 0)
    timeout =
        std::min<std::chrono::milliseconds>(kTimeoutMax, std::chrono::milliseconds(timeout_ms));
  if (const std::optional<Duration> callers = call->rpc_call().timeout()) {
    timeout = std::min(timeout, *callers - std::min<Duration>(*callers / 20, kAnswerTime));
  }
  if (timeout == kTimeoutMax) return;
  call->Keep(context_.timers.AfterUnlessDropped(timeout, [cancellation = call->cancellation(),
                                                          timeout] {
    const absl::Duration rounded = absl::Trunc(absl::FromChrono(timeout), absl::Milliseconds(1));
    cancellation.Cancel(
        Error(StatusCode::kDeadlineExceeded, "timed out after ", absl::FormatDuration(rounded)));
  }));
}

Status Master::CreateSession(const ServerCallPtr& call, const tf::CreateSessionRequest& request) {
  Limit(call, request.config().timeout_ms());
  const auto graph = std::make_shared<graph::Graph>();
  HR_ASSIGN_OR_RETURN(graph::Graph decoded, graph::DecodeGraph(request.graph()));
  HR_RETURN_IF_ERROR(graph->Extend(std::move(decoded)));
  return OpenWorkerGroup(
      context_, request, call,
      [this, call, graph, config = request.config()](const StatusOr<WorkerGroupPtr>& group) {
        if (!group.ok()) return call->Finish(group.status());
        const auto session =
            std::make_shared<MasterSession>(context_, *group, config, std::move(*graph));
        const Status added = sessions_.Add((*group)->handle, session);
        if (!added.ok()) CloseWorkerGroup(*group, added, context_.timers);
        call->Attempt([&] { return added.ok() ? AnswerHandle(call, (*group)->handle) : added; });
      });
}

Status Master::ExtendSession(const ServerCallPtr& call, const tf::ExtendSessionRequest& request) {
  HR_ASSIGN_OR_RETURN(const SessionPtr session, sessions_.Find(request.session()));
  HR_ASSIGN_OR_RETURN(graph::Graph more, graph::DecodeGraph(request.graph()));
  HR_ASSIGN_OR_RETURN(const int64_t version,
                      session->planner().Extend(std::move(more), request.version()));
  tf::ExtendSessionResponse response;
  response.set_version(version);
  return call->Respond(response);
}

Status Master::CloseSession(const ServerCallPtr& call, const tf::SessionRequest& request) {
  HR_ASSIGN_OR_RETURN(const SessionPtr session, sessions_.Take(request.session()));
  // The call is kept alive only by itself, so that a slow task cannot delay the server's shutdown.
  call->Keep(call->cancellation().OnCancel([call](const Status& reason) { call->Finish(reason); }));
  // Programs written for TensorFlow look for these words.
  Close({session}, Error(StatusCode::kCancelled, "the step was cancelled by Session::Close"),
        [weak = std::weak_ptr(call)] {
          if (const auto open = weak.lock()) open->Finish(rpc::Payload());
        });
  return {};
}

Status Master::ListDevices(const ServerCallPtr& call, const tf::SessionRequest& request) {
  HR_ASSIGN_OR_RETURN(const SessionPtr session, sessions_.Find(request.session()));
  tf::DevicesResponse response;
  for (const Peer& peer : session->group()->peers)
    response.mutable_devices()->MergeFrom(peer.status.devices());
  return call->Respond(response);
}

Status Master::Reset(const ServerCallPtr& call, tf::ResetRequest& request) {
  Limit(call, 0);
  const auto peers = std::make_shared<std::vector<Peer>>();
  HR_ASSIGN_OR_RETURN(*peers, FixedPeers(context_, request.device_filters()));
  request.clear_device_filters();
  Close(sessions_.TakeAll(), Error(StatusCode::kAborted, "the session has been reset"), [] {});
  std::vector<FanOutCall> calls;
  for (const Peer& peer : *peers) calls.push_back({&peer, kCleanupAll, Pack(request)});
  FanOut(std::move(calls), {"a reset", call->cancellation(), true}, context_.timers,
         [call, peers](const Status& status) {
           status.ok() ? call->Finish(rpc::Payload()) : call->Finish(status);
         });
  return {};
}

Status Master::RunStep(const ServerCallPtr& call) {
  tf::RunStepRequest request;
  HR_ASSIGN_OR_RETURN(std::vector<ReceivedValue> feeds,
                      Unpack(call->request(), request, kStepFeeds, context_.allocator));
  if (request.errors_in_body()) call->PutErrorsIn<tf::RunStepResponse>();
  HR_ASSIGN_OR_RETURN(const SessionPtr session,
                      Enter(call, request.session(), request.request_id()));
  Limit(call, TimeoutOf(request.options(), *session));
  if (!request.partial_run().empty()) return RunPart(call, session, std::move(feeds), request);
  std::ranges::sort(feeds, {}, &ReceivedValue::name);
  graph::Signature signature{.fetches = ToVector(request.fetches()),
                             .targets = ToVector(request.targets())};
  for (const ReceivedValue& feed : feeds) signature.feeds.push_back(feed.name);
  session->WithPlan(
      std::move(signature), false, call,
      [this, call, feeds = std::move(feeds), options = request.options()](const StepPlanPtr& plan) {
        return RunWhole(call, plan, feeds, options, kNamedFetches);
      });
  return {};
}

Status Master::RunWhole(const ServerCallPtr& call, const StepPlanPtr& plan,
                        std::vector<ReceivedValue> feeds, const tf::RunOptions& options,
                        TensorField fetches) {
  if (feeds.size() != plan->feeds.size()) {
    return InvalidArgument("the callable takes ", plan->feeds.size(), " feeds, not ", feeds.size());
  }
  StepInput input{.feeds = decltype(StepInput::feeds)(feeds.size()),
                  .fetches = std::vector<int>(plan->signature.fetches.size()),
                  .options = options};
  std::iota(input.fetches.begin(), input.fetches.end(), 0);
  for (size_t i = 0; i < feeds.size(); ++i)
    HR_RETURN_IF_ERROR(AddFeed(*plan, i, std::move(feeds[i].value), input));
  RunOnWorkers(context_, plan, NewStepId(), input, call->cancellation(),
               [this, call, fetches](StatusOr<StepOutput> output) {
                 Answer(call, std::move(output), fetches);
               });
  return {};
}

Status Master::RunPart(const ServerCallPtr& call, const SessionPtr& session,
                       std::vector<ReceivedValue> feeds, const tf::RunStepRequest& request) {
  HR_ASSIGN_OR_RETURN(const auto run, session->FindPartialRun(request.partial_run()));
  HR_ASSIGN_OR_RETURN(const StepInput input, run->NextInput(std::move(feeds), request));
  RunOnWorkers(context_, run->plan(), run->step(), input, call->cancellation(),
               [this, call, session, handle = request.partial_run(),
                is_last = input.is_last](StatusOr<StepOutput> output) {
                 if (is_last || !output.ok()) session->RemovePartialRun(handle);
                 Answer(call, std::move(output), kNamedFetches);
               });
  return {};
}

void Master::Answer(const ServerCallPtr& call, StatusOr<StepOutput> output,
                    TensorField fetches) const {
  if (context_.options.is_coordinated && absl::IsUnavailable(output.status())) {
    return call->Finish(Error(StatusCode::kAborted, output.status().message()));
  }
  if (!output.ok()) return call->Finish(output.status());
  tf::RunStepResponse response;
  if (output->metadata.ByteSizeLong() > 0)
    *response.mutable_metadata() = std::move(output->metadata);
  call->Finish(Pack(response, fetches, output->fetches));
}

Status Master::PartialRunSetup(const ServerCallPtr& call,
                               const tf::PartialRunSetupRequest& request) {
  HR_ASSIGN_OR_RETURN(const SessionPtr session,
                      Enter(call, request.session(), request.request_id()));
  Limit(call, session->timeout_ms());
  session->WithPlan(SignatureOf(request), true, call, [call, session](const StepPlanPtr& plan) {
    return AnswerHandle(call, session->AddPartialRun(plan));
  });
  return {};
}

Status Master::MakeCallable(const ServerCallPtr& call, const tf::MakeCallableRequest& request) {
  HR_ASSIGN_OR_RETURN(const SessionPtr session,
                      Enter(call, request.session(), request.request_id()));
  if (!request.options().connections().empty()) {
    return Error(StatusCode::kUnimplemented, "a callable's tensor_connection is not supported");
  }
  Limit(call, session->timeout_ms());
  session->WithPlan(SignatureOf(request.options()), false, call,
                    [call, session, options = request.options().run()](const StepPlanPtr& plan) {
                      HR_ASSIGN_OR_RETURN(const int64_t handle,
                                          session->AddCallable({plan, options}));
                      tf::MakeCallableResponse response;
                      response.set_callable(handle);
                      return call->Respond(response);
                    });
  return {};
}

Status Master::RunCallable(const ServerCallPtr& call) {
  tf::CallableRequest request;
  HR_ASSIGN_OR_RETURN(std::vector<ReceivedValue> feeds,
                      Unpack(call->request(), request, kCallableFeeds, context_.allocator));
  HR_ASSIGN_OR_RETURN(const SessionPtr session,
                      Enter(call, request.session(), request.request_id()));
  HR_ASSIGN_OR_RETURN(const MasterSession::Callable callable,
                      session->FindCallable(request.callable()));
  Limit(call, TimeoutOf(callable.options, *session));
  return RunWhole(call, callable.plan, std::move(feeds), callable.options, kBareFetches);
}

Status Master::ReleaseCallable(const ServerCallPtr& call, const tf::CallableRequest& request) {
  HR_ASSIGN_OR_RETURN(const SessionPtr session, sessions_.Find(request.session()));
  session->RemoveCallable(request.callable());
  return call->Respond();
}

}  // namespace headrace::session
