#include "headrace/base/cancellation.h"

#include <atomic>
#include <map>
#include <mutex>

namespace headrace {

struct Cancellation::State {
  std::atomic<bool> cancelled = false;
  std::mutex mutex;  // Guards all below. The reason does not change once `cancelled` is set.
  Status reason;
  uint64_t last_id = 0;
  std::map<uint64_t, std::function<void(const Status&)>> callbacks;
};

Cancellation::Cancellation() : state_(std::make_shared<State>()) {}

void Cancellation::Cancel(const Status& reason) const {
  const std::shared_ptr<State> state = state_;  // A callback may destroy this object.
  std::unique_lock lock(state->mutex);
  if (state->cancelled) return;
  state->reason = reason;
  state->cancelled = true;
  const auto callbacks = std::exchange(state->callbacks, {});
  lock.unlock();
  for (const auto& [id, callback] : callbacks) callback(state->reason);
}

bool Cancellation::cancelled() const { return state_->cancelled; }

Status Cancellation::status() const { return cancelled() ? state_->reason : Status(); }

Cancellation::Guard Cancellation::OnCancel(std::function<void(const Status&)> callback) const {
  std::unique_lock lock(state_->mutex);
  if (state_->cancelled) {
    lock.unlock();
    callback(status());
    return nullptr;
  }
  const uint64_t id = ++state_->last_id;
  state_->callbacks.emplace(id, std::move(callback));
  lock.unlock();
  return {nullptr, [state = state_, id](void*) {
            std::unique_lock held(state->mutex);
            const auto forgotten = state->callbacks.extract(id);
            held.unlock();
          }};
}

Cancellation::Guard Cancellation::PassTo(const Cancellation& other) const {
  return OnCancel([other](const Status& reason) { other.Cancel(reason); });
}

}  // namespace headrace
