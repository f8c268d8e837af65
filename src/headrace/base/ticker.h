#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "headrace/base/environment.h"

namespace headrace {

// Calls a function on a thread of its own: at once, and then every `period`, until it is destroyed.
class Ticker {
 public:
  Ticker(std::string name, Duration period, std::function<void()> tick, Environment& environment);
  // Waits for a call that is under way, so it must not be called from one.
  ~Ticker();

 private:
  std::mutex mutex_;
  std::condition_variable stop_requested_;
  bool stopping_ = false;  // Guarded by mutex_.
  std::thread thread_;
  std::shared_ptr<void> driven_;  // Set in place of the thread.
};

}  // namespace headrace
