#include "headrace/session/master/master.h"

#include <numeric>

#include "absl/time/time.h"
#include "headrace/graph/graph_proto.h"
#include "headrace/session/wire.h"

namespace headrace::session {
namespace {

// Only the master can tell a caller whom it has been waiting for, so it gives up a little sooner.
constexpr std::chrono::milliseconds kAnswerTime(100);
constexpr std::chrono::hours kTimeoutMax(24 * 365);

std::vector<std::string> ToVector(const google::protobuf::RepeatedPtrField<std::string>& names) {
  return {names.begin(), names.end()};
}

template <typename Request>
graph::Wanted WantedIn(const Request& request) {
  return {ToVector(request.feeds()), ToVector(request.fetches()), ToVector(request.targets())};
}

int64_t TimeoutOf(const tf::RunOptions& options, const MasterSession& session) {
  return options.timeout_ms() > 0 ? options.timeout_ms() : session.timeout_ms();
}

Status AnswerHandle(const ExchangePtr& exchange, const std::string& handle) {
  tf::HandleResponse response;
  response.set_handle(handle);
  exchange->Finish(Pack(response));
  return {};
}

}  // namespace

std::vector<Handler> Master::Handlers() {
  const auto own = [this](auto method) { return std::bind_front(method, this); };
  return {{kCreateSession, own(&Master::CreateSession), true},
          {kExtendSession, own(&Master::ExtendSession), true},
          {kCloseSession, own(&Master::CloseSession)},
          {kListDevices, own(&Master::ListDevices)},
          {kReset, own(&Master::Reset)},
          {kRunStep, own(&Master::RunStep)},
          {kPartialRunSetup, own(&Master::PartialRunSetup)},
          {kMakeCallable, own(&Master::MakeCallable)},
          {kRunCallable, own(&Master::RunCallable)},
          {kReleaseCallable, own(&Master::ReleaseCallable)}};
}

void Master::Sweep() {
  const Duration timeout = facilities_.options.session_timeout;
  if (timeout == Duration()) return;
  Close(sessions_.TakeIf([&](const MasterSession&, Duration idle) { return idle >= timeout; }),
        Error(StatusCode::kAborted, "the session has been idle for too long"), [] {});
  if (Clock::now() - last_reminder_ < timeout / 4) return;
  last_reminder_ = Clock::now();
  // A task that the steps do not need would take the session for idle. Any call that names it
  // helps.
  for (const TeamPtr& team : Teams()) {
    tf::DeregisterGraphRequest of_no_graph;
    of_no_graph.set_session(team->handle);
    for (const Peer& peer : std::span(team->peers).subspan(1)) {
      if (peer.status.frees_steps()) Tell(peer, kDeregisterGraph, of_no_graph);
    }
  }
}

void Master::Condemn(const Status& reason, const DeviceName& lost) {
  const auto is_lost = [&](const Peer& peer) {
    return lost.AgreesWith({.job = peer.task.job, .task = peer.task.index});
  };
  for (const TeamPtr& team : Teams()) {
    if (std::ranges::any_of(team->peers, is_lost)) team->closed.Cancel(reason);
  }
}

std::vector<TeamPtr> Master::Teams() {
  std::vector<TeamPtr> teams;
  sessions_.ForEach([&](const MasterSession& session) { teams.push_back(session.team()); });
  return teams;
}

void Master::Stop(const Status& reason, std::function<void()> done) {
  sessions_.Stop(reason);
  Close(sessions_.TakeAll(), reason, std::move(done));
}

void Master::Close(const std::vector<SessionPtr>& sessions, const Status& reason,
                   std::function<void()> done) {
  const std::shared_ptr<void> all(nullptr, [done = std::move(done)](void*) { done(); });
  for (const SessionPtr& session : sessions)
    Disband(session->team(), reason, facilities_.alarms, [all] {});
}

StatusOr<Master::SessionPtr> Master::Enter(const ExchangePtr& exchange, const std::string& handle,
                                           int64_t request_id) {
  HR_RETURN_IF_ERROR(requests_.Admit(request_id));
  HR_ASSIGN_OR_RETURN(SessionPtr session, sessions_.Find(handle));
  exchange->Keep(session);
  exchange->Keep(session->team()->closed.PassTo(exchange->cancellation()));
  return session;
}

void Master::Limit(const ExchangePtr& exchange, int64_t timeout_ms) {
  Duration timeout = kTimeoutMax;
  if (timeout_ms > 0)
    timeout =
        std::min<std::chrono::milliseconds>(kTimeoutMax, std::chrono::milliseconds(timeout_ms));
  if (const std::optional<Duration> callers = exchange->call().timeout()) {
    timeout = std::min(timeout, *callers - std::min<Duration>(*callers / 20, kAnswerTime));
  }
  if (timeout == kTimeoutMax) return;
  exchange->Keep(facilities_.alarms.Guarded(timeout, [cancellation = exchange->cancellation(),
                                                      timeout] {
    const absl::Duration rounded = absl::Trunc(absl::FromChrono(timeout), absl::Milliseconds(1));
    cancellation.Cancel(
        Error(StatusCode::kDeadlineExceeded, "timed out after ", absl::FormatDuration(rounded)));
  }));
}

Status Master::CreateSession(const ExchangePtr& exchange) {
  tf::CreateSessionRequest request;
  HR_RETURN_IF_ERROR(Unpack(exchange->call().request(), request));
  Limit(exchange, request.config().timeout_ms());
  const auto graph = std::make_shared<graph::Graph>();
  HR_ASSIGN_OR_RETURN(graph::Graph decoded, graph::DecodeGraph(request.graph()));
  HR_RETURN_IF_ERROR(graph->Extend(std::move(decoded)));
  return AssembleTeam(
      facilities_, request, exchange,
      [this, exchange, graph, config = request.config()](const StatusOr<TeamPtr>& team) {
        if (!team.ok()) return exchange->Finish(team.status());
        const auto session =
            std::make_shared<MasterSession>(facilities_, *team, config, std::move(*graph));
        const Status added = sessions_.Add((*team)->handle, session);
        if (!added.ok()) Disband(*team, added, facilities_.alarms);
        exchange->Attempt(
            [&] { return added.ok() ? AnswerHandle(exchange, (*team)->handle) : added; });
      });
}

Status Master::ExtendSession(const ExchangePtr& exchange) {
  tf::ExtendSessionRequest request;
  HR_RETURN_IF_ERROR(Unpack(exchange->call().request(), request));
  HR_ASSIGN_OR_RETURN(const SessionPtr session, sessions_.Find(request.session()));
  HR_ASSIGN_OR_RETURN(graph::Graph more, graph::DecodeGraph(request.graph()));
  HR_ASSIGN_OR_RETURN(const int64_t version, session->Extend(std::move(more), request.version()));
  tf::ExtendSessionResponse response;
  response.set_version(version);
  exchange->Finish(Pack(response));
  return {};
}

Status Master::CloseSession(const ExchangePtr& exchange) {
  tf::SessionRequest request;
  HR_RETURN_IF_ERROR(Unpack(exchange->call().request(), request));
  HR_ASSIGN_OR_RETURN(const SessionPtr session, sessions_.Take(request.session()));
  // The exchange holds itself, so that a task that is slow to answer cannot keep the server.
  exchange->Keep(exchange->cancellation().OnCancel(
      [exchange](const Status& reason) { exchange->Finish(reason); }));
  // Programs written for TensorFlow look for these words.
  Close({session}, Error(StatusCode::kCancelled, "the step was cancelled by Session::Close"),
        [weak = std::weak_ptr(exchange)] {
          if (const auto open = weak.lock()) open->Finish(rpc::Pieces());
        });
  return {};
}

Status Master::ListDevices(const ExchangePtr& exchange) {
  tf::SessionRequest request;
  HR_RETURN_IF_ERROR(Unpack(exchange->call().request(), request));
  HR_ASSIGN_OR_RETURN(const SessionPtr session, sessions_.Find(request.session()));
  tf::DevicesResponse response;
  for (const Peer& peer : session->team()->peers)
    response.mutable_devices()->MergeFrom(peer.status.devices());
  exchange->Finish(Pack(response));
  return {};
}

Status Master::Reset(const ExchangePtr& exchange) {
  tf::ResetRequest request;
  HR_RETURN_IF_ERROR(Unpack(exchange->call().request(), request));
  Limit(exchange, 0);
  const auto peers = std::make_shared<std::vector<Peer>>();
  HR_ASSIGN_OR_RETURN(*peers, FixedPeers(facilities_, request.device_filters()));
  request.clear_device_filters();
  Close(sessions_.TakeAll(), Error(StatusCode::kAborted, "the session has been reset"), [] {});
  std::vector<Errand> errands;
  for (const Peer& peer : *peers) errands.push_back({&peer, kCleanupAll, Pack(request)});
  RunErrands(std::move(errands), {"a reset", exchange->cancellation(), true}, facilities_.alarms,
             [exchange, peers](const Status& status) {
               status.ok() ? exchange->Finish(rpc::Pieces()) : exchange->Finish(status);
             });
  return {};
}

Status Master::RunStep(const ExchangePtr& exchange) {
  tf::RunStepRequest request;
  HR_ASSIGN_OR_RETURN(std::vector<Unpacked> feeds, Unpack(exchange->call().request(), request,
                                                          kStepFeeds, facilities_.allocator));
  if (request.errors_in_body()) exchange->PutErrorsIn<tf::RunStepResponse>();
  HR_ASSIGN_OR_RETURN(const SessionPtr session,
                      Enter(exchange, request.session(), request.request_id()));
  Limit(exchange, TimeoutOf(request.options(), *session));
  if (!request.partial_run().empty()) return RunPart(exchange, session, std::move(feeds), request);
  std::ranges::sort(feeds, {}, &Unpacked::name);
  graph::Wanted wanted{.fetches = ToVector(request.fetches()),
                       .targets = ToVector(request.targets())};
  for (const Unpacked& feed : feeds) wanted.feeds.push_back(feed.name);
  session->WithPlan(
      std::move(wanted), false, exchange,
      [this, exchange, feeds = std::move(feeds), options = request.options()](const PlanPtr& plan) {
        return RunWhole(exchange, plan, feeds, options, kNamedFetches);
      });
  return {};
}

Status Master::RunWhole(const ExchangePtr& exchange, const PlanPtr& plan,
                        std::vector<Unpacked> feeds, const tf::RunOptions& options,
                        TensorField fetches) {
  if (feeds.size() != plan->feeds.size()) {
    return InvalidArgument("the callable takes ", plan->feeds.size(), " feeds, not ", feeds.size());
  }
  Round round{.feeds = decltype(Round::feeds)(feeds.size()),
              .fetches = std::vector<int>(plan->wanted.fetches.size()),
              .options = options};
  std::iota(round.fetches.begin(), round.fetches.end(), 0);
  for (size_t i = 0; i < feeds.size(); ++i)
    HR_RETURN_IF_ERROR(AddFeed(*plan, i, std::move(feeds[i].value), round));
  RunRound(facilities_, plan, NewStepId(), round, exchange->cancellation(),
           [this, exchange, fetches](StatusOr<Harvest> harvest) {
             Answer(exchange, std::move(harvest), fetches);
           });
  return {};
}

Status Master::RunPart(const ExchangePtr& exchange, const SessionPtr& session,
                       std::vector<Unpacked> feeds, const tf::RunStepRequest& request) {
  HR_ASSIGN_OR_RETURN(const auto run, session->FindPartialRun(request.partial_run()));
  HR_ASSIGN_OR_RETURN(const Round round, run->NextRound(std::move(feeds), request));
  RunRound(facilities_, run->plan(), run->step(), round, exchange->cancellation(),
           [this, exchange, session, handle = request.partial_run(),
            is_last = round.is_last](StatusOr<Harvest> harvest) {
             if (is_last || !harvest.ok()) session->RemovePartialRun(handle);
             Answer(exchange, std::move(harvest), kNamedFetches);
           });
  return {};
}

void Master::Answer(const ExchangePtr& exchange, StatusOr<Harvest> harvest,
                    TensorField fetches) const {
  if (facilities_.options.is_coordinated && absl::IsUnavailable(harvest.status())) {
    return exchange->Finish(Error(StatusCode::kAborted, harvest.status().message()));
  }
  if (!harvest.ok()) return exchange->Finish(harvest.status());
  tf::RunStepResponse response;
  if (harvest->metadata.ByteSizeLong() > 0)
    *response.mutable_metadata() = std::move(harvest->metadata);
  exchange->Finish(Pack(response, fetches, harvest->fetches));
}

Status Master::PartialRunSetup(const ExchangePtr& exchange) {
  tf::PartialRunSetupRequest request;
  HR_RETURN_IF_ERROR(Unpack(exchange->call().request(), request));
  HR_ASSIGN_OR_RETURN(const SessionPtr session,
                      Enter(exchange, request.session(), request.request_id()));
  Limit(exchange, session->timeout_ms());
  session->WithPlan(WantedIn(request), true, exchange, [exchange, session](const PlanPtr& plan) {
    return AnswerHandle(exchange, session->AddPartialRun(plan));
  });
  return {};
}

Status Master::MakeCallable(const ExchangePtr& exchange) {
  tf::MakeCallableRequest request;
  HR_RETURN_IF_ERROR(Unpack(exchange->call().request(), request));
  HR_ASSIGN_OR_RETURN(const SessionPtr session,
                      Enter(exchange, request.session(), request.request_id()));
  if (!request.options().connections().empty()) {
    return Error(StatusCode::kUnimplemented, "a callable's tensor_connection is not supported");
  }
  Limit(exchange, session->timeout_ms());
  session->WithPlan(WantedIn(request.options()), false, exchange,
                    [exchange, session, options = request.options().run()](const PlanPtr& plan) {
                      HR_ASSIGN_OR_RETURN(const int64_t handle,
                                          session->AddCallable({plan, options}));
                      tf::MakeCallableResponse response;
                      response.set_callable(handle);
                      exchange->Finish(Pack(response));
                      return Status();
                    });
  return {};
}

Status Master::RunCallable(const ExchangePtr& exchange) {
  tf::CallableRequest request;
  HR_ASSIGN_OR_RETURN(std::vector<Unpacked> feeds, Unpack(exchange->call().request(), request,
                                                          kCallableFeeds, facilities_.allocator));
  HR_ASSIGN_OR_RETURN(const SessionPtr session,
                      Enter(exchange, request.session(), request.request_id()));
  HR_ASSIGN_OR_RETURN(const MasterSession::Callable callable,
                      session->FindCallable(request.callable()));
  Limit(exchange, TimeoutOf(callable.options, *session));
  return RunWhole(exchange, callable.plan, std::move(feeds), callable.options, kBareFetches);
}

Status Master::ReleaseCallable(const ExchangePtr& exchange) {
  tf::CallableRequest request;
  HR_RETURN_IF_ERROR(Unpack(exchange->call().request(), request));
  HR_ASSIGN_OR_RETURN(const SessionPtr session, sessions_.Find(request.session()));
  session->RemoveCallable(request.callable());
  exchange->Finish(rpc::Pieces());
  return {};
}

}  // namespace headrace::session
