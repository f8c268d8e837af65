#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "headrace/base/clock.h"

namespace headrace {

// Calls functions at given times, on one thread of its own. Thread-safe.
class TimerQueue {
 public:
  using Guard = std::shared_ptr<void>;

  TimerQueue();
  ~TimerQueue() { Stop(); }

  // `callback` must not block.
  void After(Duration delay, std::function<void()> callback) { Add(delay, std::move(callback)); }
  // Like After, but destroying the guard cancels the timer. The callback may already be running at
  // that moment, so it must own what it uses.
  [[nodiscard]] Guard AfterUnlessDropped(Duration delay, std::function<void()> callback);
  // Waits for a callback that is running, and drops all others.
  void Stop();

 private:
  struct State;
  using Key = std::pair<TimePoint, uint64_t>;

  Key Add(Duration delay, std::function<void()> callback);

  std::shared_ptr<State> state_;
  std::thread thread_;
};

}  // namespace headrace
