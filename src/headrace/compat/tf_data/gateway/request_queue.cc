#include "headrace/compat/tf_data/gateway/request_queue.h"

namespace headrace::compat::tf_data {
namespace {

constexpr size_t kWaitersMax = 1 << 14;

}  // namespace

void Waiter::Give(rpc::Pieces response) {
  guard = nullptr;
  std::exchange(call, nullptr)->Answer(std::move(response));
}

void RequestQueue::Add(Waiter waiter) {
  Status status = Admit(waiter);
  if (waiters_.size() >= kWaitersMax) status = Unavailable("too many calls wait for this task");
  if (!status.ok()) return waiter.call->Fail(status, {});
  waiters_.push_back(std::move(waiter));
}

void RequestQueue::Serve(TimePoint now) {
  std::erase_if(waiters_, [](const Waiter& waiter) {
    if (!waiter.call->cancellation().cancelled()) return false;
    waiter.call->Fail(rpc::CallerGone(), {});
    return true;
  });
  Answer(now);
  std::erase_if(waiters_, [](const Waiter& waiter) { return !waiter.call; });
  if (!buffer_.failure().ok()) Close(buffer_.failure());
}

void RequestQueue::Close(const Status& status) {
  for (const Waiter& waiter : std::exchange(waiters_, {})) {
    Reject(*waiter.call, waiter.request, status);
  }
}

void RequestQueue::Guard(const std::function<void(const Status&)>& on_cancel) {
  for (Waiter& waiter : waiters_) {
    if (!waiter.guard) waiter.guard = waiter.call->cancellation().OnCancel(on_cancel);
  }
}

// A coordinated consumer would stop at an end. On an error, it asks to remove the task.
void Reject(rpc::UnaryCall& call, const stock_data::ElementRequest& request, const Status& status) {
  if (!status.ok()) return call.Fail(status, {});
  if (request.has_consumer()) return call.Fail(Unavailable("the task has moved"), {});
  call.Answer(EndResponse());
}

}  // namespace headrace::compat::tf_data
