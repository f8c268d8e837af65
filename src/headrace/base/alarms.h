#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "headrace/base/clock.h"

namespace headrace {

// Calls functions at given times, on one thread of its own. Thread-safe.
class Alarms {
 public:
  using Guard = std::shared_ptr<void>;

  Alarms();
  ~Alarms() { Stop(); }

  // `ring` must not block.
  void After(Duration delay, std::function<void()> ring) { Add(delay, std::move(ring)); }
  // Likewise, unless the guard goes first. It may be running just then, so it must own what it
  // uses.
  [[nodiscard]] Guard Guarded(Duration delay, std::function<void()> ring);
  // Waits for a call that is under way, and makes no more.
  void Stop();

 private:
  struct State;
  using Key = std::pair<TimePoint, uint64_t>;

  Key Add(Duration delay, std::function<void()> ring);

  std::shared_ptr<State> state_;
  std::thread thread_;
};

}  // namespace headrace
