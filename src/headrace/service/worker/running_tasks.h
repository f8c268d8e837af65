#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <vector>

#include "headrace/base/clock.h"

namespace headrace::service {

// The tasks that a worker's threads are in. Thread-safe.
class RunningTasks {
 public:
  struct Task {
    uint64_t job = 0;  // Its number in the workshop.
    // These are set by Look: when it first saw the task, and last saw it wanted.
    TimePoint seen_at = TimePoint::max();
    TimePoint wanted_at;
  };

  void Run(uint64_t job, const std::function<void()>& work) {
    std::unique_lock lock(mutex_);
    const auto task = tasks_.insert(tasks_.end(), {job});
    lock.unlock();
    work();
    lock.lock();
    tasks_.erase(task);
  }

  // The oldest first. To be called often, since it is what times them.
  std::vector<Task> Poll(TimePoint now, const std::function<bool(uint64_t job)>& is_wanted) {
    std::lock_guard lock(mutex_);
    for (Task& task : tasks_) {
      task.seen_at = std::min(task.seen_at, now);
      if (task.seen_at == now || is_wanted(task.job)) task.wanted_at = now;
    }
    return {tasks_.begin(), tasks_.end()};
  }

 private:
  std::mutex mutex_;
  std::list<Task> tasks_;
};

}  // namespace headrace::service
