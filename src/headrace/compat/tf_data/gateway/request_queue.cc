#include "headrace/compat/tf_data/gateway/request_queue.h"

#include <utility>

namespace headrace::compat::tf_data {
namespace {

constexpr size_t kWaitersMax = 1 << 14;

}  // namespace

Deliveries::Key Deliveries::Open(gateway::Delivery delivery) {
  open_.emplace_hint(open_.end(), ++last_key_, Entry{std::move(delivery)});
  changed_.insert(changed_.end(), last_key_);
  return last_key_;
}

gateway::Delivery& Deliveries::Change(Key key) {
  changed_.insert(key);
  return open_.at(key).delivery;
}

void Deliveries::Close(Key key) {
  changed_.erase(key);
  if (open_.extract(key).mapped().reported) closed_.push_back(key);
}

void Deliveries::Return(Key key) {
  returned_.push_back(at(key));
  Close(key);
}

void Deliveries::AddChanges(gateway::Report::DeliveryChanges& changes) {
  changes.set_replaces_all(std::exchange(replaces_all_, false));
  for (const Key key : std::exchange(changed_, {})) {
    Entry& entry = open_.at(key);
    entry.reported = true;
    (*changes.mutable_open())[key] = entry.delivery;
  }
  changes.mutable_closed()->Assign(closed_.begin(), closed_.end());
  closed_.clear();
  changes.mutable_returned()->Assign(returned_.begin(), returned_.end());
  returns_reported_ = returned_.size();
}

void Deliveries::OnReportAck() {
  const auto count = static_cast<ptrdiff_t>(std::exchange(returns_reported_, 0));
  returned_.erase(returned_.begin(), returned_.begin() + count);
}

void Deliveries::ReportAll() {
  replaces_all_ = true;
  returns_reported_ = 0;
  for (const auto& [key, entry] : open_) changed_.insert(key);
}

void Waiter::Give(rpc::Payload response) {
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
