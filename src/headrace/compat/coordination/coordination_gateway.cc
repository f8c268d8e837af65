#include "headrace/compat/coordination/coordination_gateway.h"

#include <future>

namespace headrace::compat {
namespace {

constexpr std::string_view kJaxPrefix = "/xla.coordination.CoordinationService/";
constexpr std::string_view kTensorflowPrefix = "/tensorflow.CoordinationService/";

// Callers refuse trailers of more than 8 KiB, most of which the failure's message may take.
constexpr size_t kNameBytesMax = 512;

// Without the first payload, a client takes a failure for the network's, and tries again.
rpc::Trailers ErrorTrailers(const v1::Request& request = {}, const v1::Reply& reply = {}) {
  stock::Details details;
  auto& payloads = *details.mutable_payloads();
  const std::string prefix = "type.googleapis.com/tensorflow.";
  payloads[prefix + "CoordinationServiceError"] = "";
  if (reply.has_counter()) {
    stock::BarrierDetail barrier;
    const std::string& name = request.barrier().name();
    if (name.size() <= kNameBytesMax) barrier.set_name(name);
    barrier.set_counter(static_cast<int64_t>(reply.counter()));
    payloads[prefix + "BarrierError"] = barrier.SerializeAsString();
  }
  if (reply.run() != 0) {
    stock::RunResponse mismatch;
    mismatch.set_run(reply.run());
    payloads[prefix + "ServiceMismatchError"] = mismatch.SerializeAsString();
  }
  return {{"grpc-status-details-bin", details.SerializeAsString()}};
}

Status Stopping() { return Error(StatusCode::kCancelled, "the coordinator is stopping"); }

}  // namespace

CoordinationGateway::CoordinationGateway(coordination::Service& service,
                                         const coordination::TaskList& tasks)
    : service_(service), jax_job_(tasks.Jobs().size() == 1 ? tasks.Jobs()[0] : "worker") {}

rpc::Trailers CoordinationGateway::TrailersOfRefusal() const { return ErrorTrailers(); }

void CoordinationGateway::OnCall(rpc::UnaryCallPtr call) {
  thread_.Post([this, call = std::move(call)] { Begin(call); });
}

void CoordinationGateway::OnReply(v1::Reply reply) {
  thread_.Post([this, reply = std::move(reply)] { Continue(reply); });
}

void CoordinationGateway::Stop() {
  auto done = std::make_shared<std::promise<void>>();
  thread_.Post([this, done] {
    stopped_ = true;
    while (!open_.empty()) Take(open_.begin()->first).call->Fail(Stopping(), ErrorTrailers());
    done->set_value();
  });
  done->get_future().wait();
}

StatusOr<Translation> CoordinationGateway::Translate(const rpc::UnaryCall& call) const {
  if (stopped_ || call.cancellation().cancelled()) return Stopping();
  const std::string& path = call.method();
  if (path.starts_with(kJaxPrefix))
    return TranslateJax(path.substr(kJaxPrefix.size()), call, jax_job_);
  if (path.starts_with(kTensorflowPrefix))
    return TranslateTensorflow(path.substr(kTensorflowPrefix.size()), call);
  return Error(StatusCode::kUnimplemented, "this is a coordinator, and has no ", Quoted(path));
}

void CoordinationGateway::Begin(const rpc::UnaryCallPtr& call) {
  StatusOr<Translation> translation = Translate(*call);
  if (!translation.ok()) return call->Fail(translation.status(), ErrorTrailers());
  const auto cancel = [this, call](const Status&) { thread_.Post([this, call] { Cancel(call); }); };
  Submit({call, *std::move(translation), call->cancellation().OnCancel(cancel)});
}

void CoordinationGateway::Submit(Open open) {
  v1::Request request = open.translation.steps[open.step];
  request.set_id(++last_id_);
  ids_[open.call.get()] = last_id_;
  open_[last_id_] = std::move(open);
  service_.Submit(std::move(request));
}

CoordinationGateway::Open CoordinationGateway::Take(uint64_t id) {
  Open open = std::move(open_.extract(id).mapped());
  ids_.erase(open.call.get());
  return open;
}

void CoordinationGateway::Continue(const v1::Reply& reply) {
  if (!open_.contains(reply.id())) return;
  Open open = Take(reply.id());
  const v1::Request& request = open.translation.steps[open.step];
  if (reply.has_failure()) {
    // One that has given up waiting for the others ends, and is not to count as there.
    if (request.has_wait_for_all()) service_.Submit(Leave(request.caller()).steps[0]);
    return open.call->Fail(coordination::ToStatus(reply.failure()), ErrorTrailers(request, reply));
  }
  if (++open.step < open.translation.steps.size()) return Submit(std::move(open));
  const StatusOr<std::string> response =
      open.translation.respond ? open.translation.respond(reply) : "";
  response.ok() ? open.call->Answer(rpc::PayloadOf(*response))
                : open.call->Fail(response.status(), ErrorTrailers());
}

void CoordinationGateway::Cancel(const rpc::UnaryCallPtr& call) {
  const auto found = ids_.find(call.get());
  if (found == ids_.end()) return;
  v1::Request withdrawal;
  withdrawal.set_withdraw(found->second);
  const Open open = Take(found->second);
  service_.Submit(std::move(withdrawal));
  if (open.translation.detects_disconnect) {
    v1::Request loss = RequestOf(open.translation.steps[0].caller());
    loss.mutable_connection_lost();
    service_.Submit(std::move(loss));
  }
  call->Fail(Error(StatusCode::kCancelled, "cancelled"), {});
}

}  // namespace headrace::compat
