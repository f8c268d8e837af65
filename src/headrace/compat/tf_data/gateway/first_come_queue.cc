#include "headrace/compat/tf_data/gateway/first_come_queue.h"

namespace headrace::compat::tf_data {
namespace {

// How long a stopping worker waits for a client whose connection has broken to call again.
constexpr Duration kRedialTime = std::chrono::milliseconds(100);
constexpr int kReconnectionsMax = 32;

Status NotAClient() { return Unavailable("the worker has no such client"); }

}  // namespace

void FirstComeQueue::OnAssignment(const gateway::Assignment& assignment) {
  retired_ = assignment.retired();
  clients_.clear();
  for (const auto& [client, trainer] : assignment.clients()) clients_.insert(client);
  std::erase_if(sent_, [&](const auto& entry) {
    const Deliveries::Key key = entry.second.key;
    const gateway::Delivery& delivery = deliveries().at(key);
    if (clients_.contains(delivery.client())) return false;
    IsStillWanted(delivery.range()) ? deliveries().Return(key) : deliveries().Close(key);
    return true;
  });
  std::erase_if(waiters(), [&](const Waiter& waiter) {
    if (clients_.contains(waiter.client)) return false;
    waiter.call->Fail(NotAClient(), {});
    return true;
  });
}

Status FirstComeQueue::Admit(const Waiter& waiter) {
  if (waiter.request.has_consumer()) {
    return InvalidArgument("the job was not made for coordinated reads; use another job_name");
  }
  if (!clients_.contains(waiter.client)) return NotAClient();
  const int64_t task = waiter.request.task();
  const auto last = sent_.extract(task);
  if (!last) return {};
  const Sent& sent = last.mapped();
  if (sent.connection == waiter.call->connection()) {
    deliveries().Close(sent.key);
    reconnections_.erase(task);
    return {};
  }
  deliveries().Return(sent.key);
  if (++reconnections_[task] < kReconnectionsMax) return {};
  return Error(StatusCode::kFailedPrecondition, kReconnectionsMax,
               " calls in a row came over new connections, so the worker cannot tell which "
               "elements have arrived; let the client connect without a proxy that reconnects");
}

void FirstComeQueue::Send(Waiter& waiter, rpc::Payload response, gateway::Range range) {
  gateway::Delivery delivery;
  *delivery.mutable_range() = std::move(range);
  delivery.set_client(waiter.client);
  // An older call for this task, on a broken connection, may just have been answered.
  if (const auto other = sent_.extract(waiter.request.task())) {
    deliveries().Return(other.mapped().key);
  }
  sent_.emplace(waiter.request.task(), Sent{.key = deliveries().Open(std::move(delivery)),
                                            .connection = waiter.call->connection()});
  waiter.Give(std::move(response));
}

void FirstComeQueue::Distribute() {
  for (Waiter& waiter : waiters()) {
    std::optional<PrefetchBuffer::Elements> taken = buffer().Take();
    if (!taken) return;
    Send(waiter, std::move(taken->responses[0]), std::move(taken->range));
  }
}

void FirstComeQueue::Answer(TimePoint now) {
  Distribute();
  for (Waiter& waiter : waiters()) {
    if (!waiter.call) continue;
    if (retired_ && !HoldsElementsFor(waiter)) {
      waiter.Give(EndResponse());
    } else if (now - waiter.since > kSkipDelay && (waiter.request.may_skip() || buffer().idle())) {
      waiter.Give(SkipResponse());
    }
  }
  if (!closing()) return;
  // A client with a full buffer may not call for hours, so the last responses now count as
  // received. The server does not stop until they have been written.
  if (!closing_since_) closing_since_ = now;
  if (now - *closing_since_ < kRedialTime) return;
  for (const auto& [task, sent] : std::exchange(sent_, {})) deliveries().Close(sent.key);
}

}  // namespace headrace::compat::tf_data
