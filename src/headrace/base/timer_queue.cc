#include "headrace/base/timer_queue.h"

#include <condition_variable>
#include <map>
#include <mutex>

#include "headrace/base/thread_pool.h"

namespace headrace {

struct TimerQueue::State {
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

TimerQueue::TimerQueue()
    : state_(std::make_shared<State>()),
      thread_(NamedThread("headrace-timers", [this] { state_->Run(); })) {}

// Most timers are cancelled long before they are due, so the thread is woken only for one that is
// due before it would wake anyway.
TimerQueue::Key TimerQueue::Add(Duration delay, std::function<void()> callback) {
  std::lock_guard lock(state_->mutex);
  const Key key(Clock::now() + delay, ++state_->last_id);
  if (!state_->stopped) state_->due.emplace(key, std::move(callback));
  if (key.first < state_->wake_at) state_->changed.notify_one();
  return key;
}

TimerQueue::Guard TimerQueue::AfterUnlessDropped(Duration delay, std::function<void()> callback) {
  return {nullptr, [state = state_, key = Add(delay, std::move(callback))](void*) {
            std::unique_lock lock(state->mutex);
            const auto dropped = state->due.extract(key);
            lock.unlock();
          }};
}

void TimerQueue::Stop() {
  std::unique_lock lock(state_->mutex);
  state_->stopped = true;
  const auto dropped = std::exchange(state_->due, {});
  lock.unlock();
  state_->changed.notify_one();
  if (thread_.joinable()) thread_.join();
}

}  // namespace headrace
