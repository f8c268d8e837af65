#include "headrace/session/worker/worker.h"

#include "headrace/ops/variables.h"
#include "headrace/session/wire.h"

namespace headrace::session {
namespace {

// A peer cancels its RecvTensor when its own part of the step fails. We abort after this delay, so
// that its error, the real cause, reaches the master before ours.
constexpr std::chrono::seconds kAbortDelay(1);
// A stock master that gets Aborted cancels its other tasks, and may then give its client Cancelled,
// from which a MonitoredSession does not recover. This delay lets the other tasks fail with Aborted
// by themselves, when they pull from us.
constexpr std::chrono::milliseconds kRefusalDelay(250);

// A step's lease, with the call that keeps the server, and so the table of steps, alive.
struct StepLease {
  ServerCallPtr call;
  std::shared_ptr<WorkerStep> step;
};

void Close(const std::vector<std::shared_ptr<WorkerSession>>& sessions, const Status& reason) {
  for (const auto& session : sessions) session->closed().Cancel(reason);
}

// Takes a RunGraph's fetches from the rendezvous, and answers.
class FetchCollector : public std::enable_shared_from_this<FetchCollector> {
 public:
  FetchCollector(StepLease lease, const tf::RunGraphRequest& request) : lease_(std::move(lease)) {
    for (const std::string& key : request.fetch_keys()) values_.push_back({key});
    missing_ = values_.size() + 1;
  }

  void AfterEnd(const StatusOr<graph::RunResult>& outcome, const std::string& device) {
    if (!outcome.ok()) return lease_.call->Finish(outcome.status());
    for (const NamedValue& fetch : values_) {
      if (rendezvous().Has(fetch.name) || rendezvous().aborted().cancelled()) continue;
      return Fail(InvalidArgument("the graph has not made ", Quoted(fetch.name)));
    }
    if (!outcome->events.empty()) {
      tf::Trace::Device& trace = *response_.mutable_trace()->add_devices();
      trace.set_name(device);
      for (const graph::RunResult::Event& each : outcome->events) {
        tf::Trace::Event& event = *trace.add_events();
        event.set_node(each.node);
        event.set_start_micros(each.start_micros);
        event.set_micros(each.micros);
      }
    }
    Start();
  }

  void Start() {
    for (NamedValue& fetch : values_) {
      rendezvous().Receive(
          fetch.name, [self = shared_from_this(), &fetch](StatusOr<ops::Value> value) {
            if (!value.ok()) return self->Fail(value.status());
            if (value->dead()) {
              return self->Fail(InvalidArgument(
                  Quoted(graph::DeviceEdge::OfKey(fetch.name).value_or(graph::DeviceEdge()).name),
                  " has no value, since it is in a branch that was not taken"));
            }
            fetch.value = *std::move(value);
            self->Count();
          });
    }
    Count();
  }

 private:
  graph::Rendezvous& rendezvous() const { return *lease_.step->rendezvous(); }

  void Fail(const Status& status) const {
    lease_.call->Finish(status);
    rendezvous().Abort(status);
  }

  void Count() {
    if (--missing_ == 0)
      lease_.call->Finish(Pack(response_, kNamedFetches, std::exchange(values_, {})));
  }

  const StepLease lease_;
  tf::RunGraphResponse response_;
  std::vector<NamedValue> values_;
  std::atomic<size_t> missing_;
};

StatusOr<rpc::Payload> PackReceived(StatusOr<ops::Value> value) {
  HR_RETURN_IF_ERROR(value.status());
  tf::RecvTensorResponse response;
  response.set_is_dead(value->dead());
  const NamedValue named{.value = value->dead() ? Tensor(DType::kFloat32, {0}, Buffer())
                                                : *std::move(value)};
  return Pack(response, kBareFetches, {&named, 1});
}

}  // namespace

Worker::Worker(const ServerContext& context)
    : context_(context), variables_(std::make_shared<ops::Variables>(*context.device.job)) {}

std::vector<Handler> Worker::Handlers() {
  return {{kGetStatus, std::bind_front(&Worker::GetStatus, this)},
          {kCreateWorkerSession, Parsing(this, &Worker::CreateSession), true},
          {kDeleteWorkerSession, Parsing(this, &Worker::DeleteSession)},
          {kRegisterGraph, Parsing(this, &Worker::RegisterGraph), true},
          {kDeregisterGraph, Parsing(this, &Worker::DeregisterGraph)},
          {kRunGraph, std::bind_front(&Worker::RunGraph, this)},
          {kRecvTensor, Parsing(this, &Worker::RecvTensor)},
          {kCleanupGraph, Parsing(this, &Worker::CleanupGraph)},
          {kCleanupAll, Parsing(this, &Worker::CleanupAll), true},
          {kLogging, [](const ServerCallPtr& call) { return call->Respond(); }}};
}

void Worker::Sweep() {
  steps_.Sweep(Clock::now());
  const Duration timeout = context_.options.session_timeout;
  // This server's own master deletes its sessions itself.
  Close(sessions_.TakeIf([&](const WorkerSession& session, Duration idle) {
    return timeout > Duration() && idle >= timeout &&
           session.master_incarnation() != context_.incarnation;
  }),
        Error(StatusCode::kAborted, "the session has been idle for too long"));
}

void Worker::Stop(const Status& reason) {
  sessions_.Stop(reason);
  Close(sessions_.TakeAll(), reason);
  steps_.RemoveAll(reason);
}

Status Worker::GetStatus(const ServerCallPtr& call) {
  tf::DevicesResponse response;
  response.set_frees_steps(true);
  tf::Device& device = *response.add_devices();
  device.set_name(context_.device.ToString());
  device.set_type(*context_.device.type);
  device.set_incarnation(context_.incarnation);
  return call->Respond(response);
}

Status Worker::CreateSession(const ServerCallPtr& call,
                             const tf::CreateWorkerSessionRequest& request) {
  HR_ASSIGN_OR_RETURN(
      const auto session,
      WorkerSession::Make(context_, request, call->rpc_call().has_token(), variables_));
  HR_RETURN_IF_ERROR(call->cancellation().status());
  HR_RETURN_IF_ERROR(sessions_.Add(request.session(), session));
  Close(sessions_.TakeIf([&](const WorkerSession& other, Duration) {
    return !other.master().empty() && other.master() == session->master() &&
           other.master_incarnation() != session->master_incarnation();
  }),
        Error(StatusCode::kAborted, "the master ", session->master(), " has restarted"));
  return call->Respond();
}

Status Worker::DeleteSession(const ServerCallPtr& call, const tf::SessionRequest& request) {
  HR_ASSIGN_OR_RETURN(const auto session, sessions_.Take(request.session()));
  session->closed().Cancel(Error(StatusCode::kCancelled, "the session is closed"));
  return call->Respond();
}

Status Worker::RegisterGraph(const ServerCallPtr& call, const tf::RegisterGraphRequest& request) {
  HR_ASSIGN_OR_RETURN(const auto session, sessions_.Find(request.session()));
  tf::HandleResponse response;
  HR_ASSIGN_OR_RETURN(*response.mutable_handle(), session->Register(request.graph()));
  return call->Respond(response);
}

Status Worker::DeregisterGraph(const ServerCallPtr& call,
                               const tf::DeregisterGraphRequest& request) {
  HR_ASSIGN_OR_RETURN(const auto session, sessions_.Find(request.session()));
  HR_RETURN_IF_ERROR(session->Deregister(request.graph()));
  return call->Respond();
}

Status Worker::RunGraph(const ServerCallPtr& call) {
  tf::RunGraphRequest request;
  HR_ASSIGN_OR_RETURN(std::vector<ReceivedValue> feeds,
                      Unpack(call->request(), request, kGraphFeeds, context_.allocator));
  if (request.errors_in_body()) call->PutErrorsIn<tf::RunGraphResponse>();
  HR_RETURN_IF_ERROR(requests_.Admit(request.request_id()));
  const auto found = sessions_.Find(request.session());
  if (absl::IsAborted(found.status()) && !call->rpc_call().has_token()) {
    steps_.Lease(request.step())->rendezvous()->Abort(found.status());
    context_.timers.After(kRefusalDelay, [call, gone = found.status()] { call->Finish(gone); });
    return {};
  }
  HR_ASSIGN_OR_RETURN(const auto session, found);
  HR_ASSIGN_OR_RETURN(auto executable, session->Find(request.graph()));
  const StepLease lease{call, steps_.Lease(request.step())};
  const std::shared_ptr<graph::Rendezvous>& rendezvous = lease.step->rendezvous();
  const bool is_first = lease.step->Begin(session->closed(), request.is_partial());
  if (!is_first && !request.is_partial())
    return Error(StatusCode::kAborted, "the step ", request.step(), " has come twice");
  call->Keep(call->cancellation().OnCancel(
      [rendezvous](const Status& reason) { rendezvous->Abort(reason); }));
  for (auto& [key, value] : feeds) {
    const Status sent =
        value.ok() ? rendezvous->Send(key, *std::move(value)) : WithContext(value.status(), key);
    if (!sent.ok()) rendezvous->Abort(sent);
  }
  const auto collector = std::make_shared<FetchCollector>(lease, request);
  if (request.is_partial() && !request.is_last_partial()) {
    collector->Start();
  } else {
    lease.step->Await(
        [collector, device_context = executable->device_context](const auto& outcome) {
          collector->AfterEnd(outcome, device_context->device().name);
        });
  }
  if (!is_first) return {};
  const auto pull = [session, id = request.step(), rendezvous, call](const graph::DeviceEdge& edge,
                                                                     const std::string& key) {
    session->Pull(id, edge, key, rendezvous, call);
  };
  graph::Execute(
      std::move(executable),
      {.rendezvous = rendezvous, .pull = pull, .is_traced = request.options().record_timeline()},
      [lease](StatusOr<graph::RunResult> outcome) { lease.step->End(std::move(outcome)); });
  return {};
}

Status Worker::RecvTensor(const ServerCallPtr& call, const tf::StepRequest& request) {
  HR_RETURN_IF_ERROR(requests_.Admit(request.request_id()));
  HR_ASSIGN_OR_RETURN(const graph::DeviceEdge edge, graph::DeviceEdge::OfKey(request.key()));
  // The device's name in the key depends on the session, which this call does not identify, so only
  // the incarnation is checked.
  if (edge.incarnation != context_.incarnation) {
    return Error(StatusCode::kAborted, Quoted(edge.sender),
                 " has restarted: the key is of another incarnation. Open a new session");
  }
  const StepLease lease{call, steps_.Lease(request.step())};
  const std::shared_ptr<graph::Rendezvous>& rendezvous = lease.step->rendezvous();
  call->Keep(call->cancellation().OnCancel([this, call, rendezvous](const Status& reason) {
    context_.timers.After(kAbortDelay, [rendezvous, reason] { rendezvous->Abort(reason); });
    call->Finish(reason);
  }));
  rendezvous->Receive(request.key(), [lease](StatusOr<ops::Value> value) {
    lease.call->Finish(PackReceived(std::move(value)));
  });
  return {};
}

Status Worker::CleanupGraph(const ServerCallPtr& call, const tf::StepRequest& request) {
  steps_.Remove(request.step());
  return call->Respond();
}

Status Worker::CleanupAll(const ServerCallPtr& call, const tf::ResetRequest& request) {
  variables_->Clear({request.containers().begin(), request.containers().end()});
  return call->Respond();
}

}  // namespace headrace::session
