#include "headrace/compat/tf_data/gateway/counter.h"

namespace headrace::compat::tf_data {
namespace {

constexpr size_t kWaitersMax = 1 << 14;

}  // namespace

void Waiter::Give(rpc::Pieces response) {
  guard = nullptr;
  std::exchange(call, nullptr)->Answer(std::move(response));
}

void Counter::Add(Waiter waiter) {
  Status status = Admit(waiter);
  if (waiters_.size() >= kWaitersMax) status = Unavailable("too many calls wait for this task");
  if (!status.ok()) return waiter.call->Fail(status, {});
  waiters_.push_back(std::move(waiter));
}

void Counter::Serve(TimePoint now) {
  std::erase_if(waiters_, [](const Waiter& waiter) {
    if (!waiter.call->cancellation().cancelled()) return false;
    waiter.call->Fail(rpc::CallerGone(), {});
    return true;
  });
  Answer(now);
  std::erase_if(waiters_, [](const Waiter& waiter) { return !waiter.call; });
  if (!supply_.failure().ok()) Close(supply_.failure());
}

void Counter::Close(const Status& status) {
  for (const Waiter& waiter : std::exchange(waiters_, {})) {
    TurnAway(*waiter.call, waiter.request, status);
  }
}

void Counter::Guard(const std::function<void(const Status&)>& on_cancel) {
  for (Waiter& waiter : waiters_) {
    if (!waiter.guard) waiter.guard = waiter.call->cancellation().OnCancel(on_cancel);
  }
}

// The end would stop a coordinated consumer. It asks the dispatcher about a task that fails.
void TurnAway(rpc::UnaryCall& call, const stock_data::ElementRequest& request,
              const Status& status) {
  if (!status.ok()) return call.Fail(status, {});
  if (request.has_consumer()) return call.Fail(Unavailable("the task has moved"), {});
  call.Answer(EndResponse());
}

}  // namespace headrace::compat::tf_data
