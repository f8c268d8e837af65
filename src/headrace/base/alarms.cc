#include "headrace/base/alarms.h"

#include <condition_variable>
#include <map>
#include <mutex>

#include "headrace/base/thread_pool.h"

namespace headrace {

struct Alarms::State {
  void Run() {
    std::unique_lock lock(mutex);
    while (!stopped) {
      const TimePoint now = Clock::now();
      wake_at = due.empty() ? now + std::chrono::hours(1) : due.begin()->first.first;
      if (wake_at > now) {
        changed.wait_until(lock, TimePoint(wake_at));
        continue;
      }
      auto first = due.extract(due.begin());
      lock.unlock();
      first.mapped()();
      first = {};
      lock.lock();
    }
  }

  std::mutex mutex;  // Guards all below.
  std::condition_variable changed;
  std::map<Key, std::function<void()>> due;
  uint64_t last_id = 0;
  TimePoint wake_at;
  bool stopped = false;
};

Alarms::Alarms()
    : state_(std::make_shared<State>()),
      thread_(NamedThread("headrace-alarms", [this] { state_->Run(); })) {}

// Most alarms are dropped long before their time, so the thread is woken only if it has to be.
Alarms::Key Alarms::Add(Duration delay, std::function<void()> ring) {
  std::lock_guard lock(state_->mutex);
  const Key key(Clock::now() + delay, ++state_->last_id);
  if (!state_->stopped) state_->due.emplace(key, std::move(ring));
  if (key.first < state_->wake_at) state_->changed.notify_one();
  return key;
}

Alarms::Guard Alarms::Guarded(Duration delay, std::function<void()> ring) {
  return {nullptr, [state = state_, key = Add(delay, std::move(ring))](void*) {
            std::unique_lock lock(state->mutex);
            const auto dropped = state->due.extract(key);
            lock.unlock();
          }};
}

void Alarms::Stop() {
  std::unique_lock lock(state_->mutex);
  state_->stopped = true;
  const auto dropped = std::exchange(state_->due, {});
  lock.unlock();
  state_->changed.notify_one();
  if (thread_.joinable()) thread_.join();
}

}  // namespace headrace
