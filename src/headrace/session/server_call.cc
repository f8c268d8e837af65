#include "headrace/session/server_call.h"

#include <utility>

namespace headrace::session {

ServerCall::~ServerCall() {
  if (!is_finished_) Finish(Error(StatusCode::kInternal, "the server has dropped the call"));
}

void ServerCall::Keep(std::shared_ptr<void> thing) {
  std::lock_guard lock(mutex_);
  if (!is_finished_) kept_.push_back(std::move(thing));
}

void ServerCall::Finish(StatusOr<rpc::Payload> response) {
  std::unique_lock lock(mutex_);
  if (std::exchange(is_finished_, true)) return;
  auto kept = std::exchange(kept_, {});
  lock.unlock();
  if (!response.ok() && wrap_error_) response = wrap_error_(response.status());
  response.ok() ? rpc_->Answer(*std::move(response)) : rpc_->Fail(response.status(), {});
}

Status ServerCall::Respond(const google::protobuf::MessageLite& response) {
  Finish(Pack(response));
  return {};
}

Status ServerCall::Respond() {
  Finish(rpc::Payload());
  return {};
}

void ServerCall::Attempt(const std::function<Status()>& work) {
  try {
    if (const Status status = work(); !status.ok()) Finish(status);
  } catch (const std::bad_alloc&) {
    Finish(Error(StatusCode::kResourceExhausted, "out of memory"));
  }
}

void CallGate::Open(ThreadPool& pool, const std::vector<Handler>& handlers) {
  std::lock_guard lock(mutex_);
  pool_ = &pool;
  for (const Handler& handler : handlers) handlers_.emplace(handler.method, handler);
  in_use_ = std::shared_ptr<void>(this, [left = left_](void*) { left->set_value(); });
}

void CallGate::OnCall(rpc::UnaryCallPtr rpc_call) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<void> in_use = in_use_;
  const Cancellation open_calls = open_calls_;
  lock.unlock();
  if (!in_use) return rpc_call->Fail(Stopping(), {});
  const auto found = handlers_.find(rpc_call->method());
  if (found == handlers_.end()) {
    return rpc_call->Fail(
        Error(StatusCode::kUnimplemented, "this server runs graph sessions, and has no ",
              Quoted(rpc_call->method())),
        {});
  }
  const auto call = std::make_shared<ServerCall>(std::move(rpc_call), std::move(in_use));
  call->Keep(open_calls.PassTo(call->cancellation()));
  const auto handle = [call, &handler = found->second] {
    call->Attempt([&] { return handler.handle(call); });
  };
  found->second.is_slow ? pool_->Post(handle) : handle();
}

void CallGate::CancelCalls(const Status& reason) {
  std::unique_lock lock(mutex_);
  const Cancellation open_calls = std::exchange(open_calls_, {});
  lock.unlock();
  open_calls.Cancel(reason);
}

void CallGate::Close() {
  std::unique_lock lock(mutex_);
  in_use_ = nullptr;
  lock.unlock();
  CancelCalls(Stopping());
}

bool CallGate::AwaitEmpty(Duration timeout) const {
  return empty_.wait_for(timeout) == std::future_status::ready;
}

}  // namespace headrace::session
