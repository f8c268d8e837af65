#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "headrace/base/environment.h"
#include "headrace/base/status.h"

namespace headrace {

// The number of CPUs that this process may use, given its affinity and its cgroup's quota.
int AvailableCpus();

// Starts a thread that shows as `name` (at most 15 characters) in top and in debuggers.
std::thread NamedThread(std::string name, std::function<void()> body);

// Runs tasks in the order posted. Thread-safe.
class ThreadPool {
 public:
  // With zero threads, tasks run only in RunQueuedTask and RunUntil.
  ThreadPool(const std::string& name, int threads, Environment& environment = Environment::Real());
  // Runs the tasks that are still queued, then joins.
  ~ThreadPool();

  void Post(std::function<void()> task);

  // Calls body(0) to body(count - 1) on the calling thread and on any threads that are idle, so it
  // may be called from a task. Returns the error of the lowest index that failed.
  Status ParallelFor(size_t count, const std::function<Status(size_t)>& body);

  // Runs the next task on the calling thread. False if there is none.
  bool RunQueuedTask();
  // Runs tasks on the calling thread as they come.
  void RunUntil(const std::stop_token& stop);

  int threads() const { return static_cast<int>(threads_.size()); }

 private:
  struct Loop;

  void Work();

  std::mutex mutex_;
  std::condition_variable work_ready_;
  std::condition_variable helper_left_;
  std::deque<std::function<void()>> tasks_;  // Guarded by mutex_.
  std::deque<Loop*> loops_;                  // Guarded by mutex_. Open ParallelFor calls.
  bool stopping_ = false;                    // Guarded by mutex_.
  std::vector<std::thread> threads_;
  std::shared_ptr<void> driven_;  // Set in place of the threads.
};

}  // namespace headrace
