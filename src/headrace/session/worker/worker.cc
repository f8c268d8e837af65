#include "headrace/session/worker/worker.h"

#include "headrace/ops/variables.h"
#include "headrace/session/wire.h"

namespace headrace::session {
namespace {

// A peer gives up a tensor when its own part fails. Its report should reach the master before ours.
constexpr std::chrono::seconds kAbortDelay(1);
// A stock master that hears Aborted and cancels its other tasks may tell its client Cancelled, from
// which a monitored session does not recover. In this time they fail by themselves, when they pull.
constexpr std::chrono::milliseconds kRefusalDelay(250);

// A lease that keeps the server, whose table it points into.
struct Hold {
  ExchangePtr exchange;
  std::shared_ptr<WorkerStep> step;
};

Status Done(const ExchangePtr& exchange) {
  exchange->Finish(rpc::Pieces());
  return {};
}

void Close(const std::vector<std::shared_ptr<WorkerSession>>& sessions, const Status& reason) {
  for (const auto& session : sessions) session->closed().Cancel(reason);
}

// Takes a RunGraph's fetches from the rendezvous, and answers.
class Gathering : public std::enable_shared_from_this<Gathering> {
 public:
  Gathering(Hold hold, const tf::RunGraphRequest& request) : hold_(std::move(hold)) {
    for (const std::string& key : request.fetch_keys()) values_.push_back({key});
    missing_ = values_.size() + 1;
  }

  void AfterEnd(const StatusOr<graph::Outcome>& outcome, const std::string& device) {
    if (!outcome.ok()) return hold_.exchange->Finish(outcome.status());
    for (const Named& fetch : values_) {
      if (rendezvous().Has(fetch.name) || rendezvous().aborted().cancelled()) continue;
      return Fail(InvalidArgument("the graph has not made ", Quoted(fetch.name)));
    }
    if (!outcome->events.empty()) {
      tf::Trace::Device& trace = *response_.mutable_trace()->add_devices();
      trace.set_name(device);
      for (const graph::Outcome::Event& each : outcome->events) {
        tf::Trace::Event& event = *trace.add_events();
        event.set_node(each.node);
        event.set_start_micros(each.start_micros);
        event.set_micros(each.micros);
      }
    }
    Start();
  }

  void Start() {
    for (Named& fetch : values_) {
      rendezvous().Receive(
          fetch.name, [self = shared_from_this(), &fetch](StatusOr<ops::Value> value) {
            if (!value.ok()) return self->Fail(value.status());
            if (value->dead()) {
              return self->Fail(InvalidArgument(
                  Quoted(graph::Crossing::OfKey(fetch.name).value_or(graph::Crossing()).name),
                  " has no value, since it is in a branch that was not taken"));
            }
            fetch.value = *std::move(value);
            self->Count();
          });
    }
    Count();
  }

 private:
  graph::Rendezvous& rendezvous() const { return *hold_.step->rendezvous(); }

  void Fail(const Status& status) const {
    hold_.exchange->Finish(status);
    rendezvous().Abort(status);
  }

  void Count() {
    if (--missing_ == 0)
      hold_.exchange->Finish(Pack(response_, kNamedFetches, std::exchange(values_, {})));
  }

  const Hold hold_;
  tf::RunGraphResponse response_;
  std::vector<Named> values_;
  std::atomic<size_t> missing_;
};

StatusOr<rpc::Pieces> PackReceived(StatusOr<ops::Value> value) {
  HR_RETURN_IF_ERROR(value.status());
  tf::RecvTensorResponse response;
  response.set_is_dead(value->dead());
  const Named named{.value =
                        value->dead() ? Tensor(DType::kFloat32, {0}, Buffer()) : *std::move(value)};
  return Pack(response, kBareFetches, {&named, 1});
}

}  // namespace

Worker::Worker(const Facilities& facilities)
    : facilities_(facilities),
      variables_(std::make_shared<ops::Variables>(*facilities.device.job)) {}

std::vector<Handler> Worker::Handlers() {
  const auto own = [this](auto method) { return std::bind_front(method, this); };
  return {{kGetStatus, own(&Worker::GetStatus)},
          {kCreateWorkerSession, own(&Worker::CreateSession), true},
          {kDeleteWorkerSession, own(&Worker::DeleteSession)},
          {kRegisterGraph, own(&Worker::RegisterGraph), true},
          {kDeregisterGraph, own(&Worker::DeregisterGraph)},
          {kRunGraph, own(&Worker::RunGraph)},
          {kRecvTensor, own(&Worker::RecvTensor)},
          {kCleanupGraph, own(&Worker::CleanupGraph)},
          {kCleanupAll, own(&Worker::CleanupAll), true},
          {kLogging, Done}};
}

void Worker::Sweep() {
  steps_.Sweep(Clock::now());
  const Duration timeout = facilities_.options.session_timeout;
  // This server's own master deletes its sessions itself.
  Close(sessions_.TakeIf([&](const WorkerSession& session, Duration idle) {
    return timeout > Duration() && idle >= timeout &&
           session.master_incarnation() != facilities_.incarnation;
  }),
        Error(StatusCode::kAborted, "the session has been idle for too long"));
}

void Worker::Stop(const Status& reason) {
  sessions_.Stop(reason);
  Close(sessions_.TakeAll(), reason);
  steps_.RemoveAll(reason);
}

Status Worker::GetStatus(const ExchangePtr& exchange) {
  tf::DevicesResponse response;
  response.set_frees_steps(true);
  tf::Device& device = *response.add_devices();
  device.set_name(facilities_.device.ToString());
  device.set_type(*facilities_.device.type);
  device.set_incarnation(facilities_.incarnation);
  exchange->Finish(Pack(response));
  return {};
}

Status Worker::CreateSession(const ExchangePtr& exchange) {
  tf::CreateWorkerSessionRequest request;
  HR_RETURN_IF_ERROR(Unpack(exchange->call().request(), request));
  HR_ASSIGN_OR_RETURN(
      const auto session,
      WorkerSession::Make(facilities_, request, exchange->call().has_token(), variables_));
  HR_RETURN_IF_ERROR(exchange->cancellation().status());
  HR_RETURN_IF_ERROR(sessions_.Add(request.session(), session));
  Close(sessions_.TakeIf([&](const WorkerSession& other, Duration) {
    return !other.master().empty() && other.master() == session->master() &&
           other.master_incarnation() != session->master_incarnation();
  }),
        Error(StatusCode::kAborted, "the master ", session->master(), " has restarted"));
  return Done(exchange);
}

Status Worker::DeleteSession(const ExchangePtr& exchange) {
  tf::SessionRequest request;
  HR_RETURN_IF_ERROR(Unpack(exchange->call().request(), request));
  HR_ASSIGN_OR_RETURN(const auto session, sessions_.Take(request.session()));
  session->closed().Cancel(Error(StatusCode::kCancelled, "the session is closed"));
  return Done(exchange);
}

Status Worker::RegisterGraph(const ExchangePtr& exchange) {
  tf::RegisterGraphRequest request;
  HR_RETURN_IF_ERROR(Unpack(exchange->call().request(), request));
  HR_ASSIGN_OR_RETURN(const auto session, sessions_.Find(request.session()));
  tf::HandleResponse response;
  HR_ASSIGN_OR_RETURN(*response.mutable_handle(), session->Register(request.graph()));
  exchange->Finish(Pack(response));
  return {};
}

Status Worker::DeregisterGraph(const ExchangePtr& exchange) {
  tf::DeregisterGraphRequest request;
  HR_RETURN_IF_ERROR(Unpack(exchange->call().request(), request));
  HR_ASSIGN_OR_RETURN(const auto session, sessions_.Find(request.session()));
  HR_RETURN_IF_ERROR(session->Deregister(request.graph()));
  return Done(exchange);
}

Status Worker::RunGraph(const ExchangePtr& exchange) {
  tf::RunGraphRequest request;
  HR_ASSIGN_OR_RETURN(std::vector<Unpacked> feeds, Unpack(exchange->call().request(), request,
                                                          kGraphFeeds, facilities_.allocator));
  if (request.errors_in_body()) exchange->PutErrorsIn<tf::RunGraphResponse>();
  HR_RETURN_IF_ERROR(requests_.Admit(request.request_id()));
  const auto found = sessions_.Find(request.session());
  if (absl::IsAborted(found.status()) && !exchange->call().has_token()) {
    steps_.Lease(request.step())->rendezvous()->Abort(found.status());
    facilities_.alarms.After(kRefusalDelay,
                             [exchange, gone = found.status()] { exchange->Finish(gone); });
    return {};
  }
  HR_ASSIGN_OR_RETURN(const auto session, found);
  HR_ASSIGN_OR_RETURN(auto program, session->Find(request.graph()));
  const Hold hold{exchange, steps_.Lease(request.step())};
  const std::shared_ptr<graph::Rendezvous>& rendezvous = hold.step->rendezvous();
  const bool is_first = hold.step->Begin(session->closed(), request.is_partial());
  if (!is_first && !request.is_partial())
    return Error(StatusCode::kAborted, "the step ", request.step(), " has come twice");
  exchange->Keep(exchange->cancellation().OnCancel(
      [rendezvous](const Status& reason) { rendezvous->Abort(reason); }));
  for (auto& [key, value] : feeds) {
    const Status sent =
        value.ok() ? rendezvous->Send(key, *std::move(value)) : WithContext(value.status(), key);
    if (!sent.ok()) rendezvous->Abort(sent);
  }
  const auto gathering = std::make_shared<Gathering>(hold, request);
  if (request.is_partial() && !request.is_last_partial()) {
    gathering->Start();
  } else {
    hold.step->Await([gathering, site = program->site](const auto& outcome) {
      gathering->AfterEnd(outcome, site->device().name);
    });
  }
  if (!is_first) return {};
  const auto pull = [session, id = request.step(), rendezvous, exchange](
                        const graph::Crossing& crossing, const std::string& key) {
    session->Pull(id, crossing, key, rendezvous, exchange);
  };
  graph::Execute(
      std::move(program),
      {.rendezvous = rendezvous, .pull = pull, .is_traced = request.options().record_timeline()},
      [hold](StatusOr<graph::Outcome> outcome) { hold.step->End(std::move(outcome)); });
  return {};
}

Status Worker::RecvTensor(const ExchangePtr& exchange) {
  tf::StepRequest request;
  HR_RETURN_IF_ERROR(Unpack(exchange->call().request(), request));
  HR_RETURN_IF_ERROR(requests_.Admit(request.request_id()));
  HR_ASSIGN_OR_RETURN(const graph::Crossing crossing, graph::Crossing::OfKey(request.key()));
  // The name in the key is the session's, which this call does not tell.
  if (crossing.incarnation != facilities_.incarnation) {
    return Error(StatusCode::kAborted, Quoted(crossing.sender),
                 " has restarted: the key is of another incarnation. Open a new session");
  }
  const Hold hold{exchange, steps_.Lease(request.step())};
  const std::shared_ptr<graph::Rendezvous>& rendezvous = hold.step->rendezvous();
  exchange->Keep(
      exchange->cancellation().OnCancel([this, exchange, rendezvous](const Status& reason) {
        facilities_.alarms.After(kAbortDelay, [rendezvous, reason] { rendezvous->Abort(reason); });
        exchange->Finish(reason);
      }));
  rendezvous->Receive(request.key(), [hold](StatusOr<ops::Value> value) {
    hold.exchange->Finish(PackReceived(std::move(value)));
  });
  return {};
}

Status Worker::CleanupGraph(const ExchangePtr& exchange) {
  tf::StepRequest request;
  HR_RETURN_IF_ERROR(Unpack(exchange->call().request(), request));
  steps_.Remove(request.step());
  return Done(exchange);
}

Status Worker::CleanupAll(const ExchangePtr& exchange) {
  tf::ResetRequest request;
  HR_RETURN_IF_ERROR(Unpack(exchange->call().request(), request));
  variables_->Clear({request.containers().begin(), request.containers().end()});
  return Done(exchange);
}

}  // namespace headrace::session
