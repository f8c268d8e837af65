#include "headrace/base/ticker.h"

#include "headrace/base/thread_pool.h"

namespace headrace {

Ticker::Ticker(std::string name, Duration period, std::function<void()> tick,
               Environment& environment) {
  driven_ = environment.Drive([&environment, period, tick, due = TimePoint()]() mutable {
    if (environment.Now() < due) return false;
    due = environment.Now() + period;
    tick();
    return true;
  });
  if (driven_) return;
  thread_ = NamedThread(std::move(name), [this, period, tick = std::move(tick)] {
    while (true) {
      tick();
      std::unique_lock lock(mutex_);
      if (stop_requested_.wait_for(lock, period, [&] { return stopping_; })) return;
    }
  });
}

Ticker::~Ticker() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stop_requested_.notify_one();
  if (thread_.joinable()) thread_.join();
}

}  // namespace headrace
