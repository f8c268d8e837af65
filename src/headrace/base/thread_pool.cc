#include "headrace/base/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <new>
#include <utility>

#include "headrace/base/host_limits.h"

namespace headrace {

int AvailableCpus() {
  int64_t cpus = std::thread::hardware_concurrency();
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cpus = CPU_COUNT(&allowed);
  cpus = std::min(cpus, CpuQuota().value_or(cpus));
  return static_cast<int>(std::max<int64_t>(cpus, 1));
}

std::thread NamedThread(std::string name, std::function<void()> body) {
  return std::thread([name = std::move(name), body = std::move(body)] {
    pthread_setname_np(pthread_self(), name.c_str());
    body();
  });
}

struct ThreadPool::Loop {
  // Indices are claimed in order, so every index below a failed one has been claimed too.
  void Run() {
    for (size_t i = next++; i < count; i = next++) {
      Status status = Call(i);
      if (status.ok()) continue;
      next = count;
      std::lock_guard lock(error_mutex);
      if (error.ok() || i < error_index) {
        error = std::move(status);
        error_index = i;
      }
    }
  }

  Status Call(size_t index) const {
    try {
      return body(index);
    } catch (const std::bad_alloc&) {
      return Error(StatusCode::kResourceExhausted, "out of memory");
    }
  }

  const size_t count;
  const std::function<Status(size_t)>& body;
  std::atomic<size_t> next = 0;
  int helpers = 0;  // Guarded by the pool's mutex.
  std::mutex error_mutex;
  Status error;
  size_t error_index = 0;
};

ThreadPool::ThreadPool(const std::string& name, int threads, Environment& environment)
    : driven_(environment.Drive([this] { return RunQueuedTask(); })) {
  if (driven_) return;
  for (int i = 0; i < threads; ++i) threads_.push_back(NamedThread(name, [this] { Work(); }));
}

ThreadPool::~ThreadPool() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  work_ready_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  while (RunQueuedTask()) continue;
}

bool ThreadPool::RunQueuedTask() {
  std::unique_lock lock(mutex_);
  if (tasks_.empty()) return false;
  const std::function<void()> task = std::move(tasks_.front());
  tasks_.pop_front();
  lock.unlock();
  task();
  return true;
}

void ThreadPool::RunUntil(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { Post([] {}); });
  while (!stop.stop_requested()) {
    if (RunQueuedTask()) continue;
    std::unique_lock lock(mutex_);
    work_ready_.wait(lock, [&] { return !tasks_.empty(); });
  }
}

void ThreadPool::Post(std::function<void()> task) {
  {
    std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  work_ready_.notify_one();
}

Status ThreadPool::ParallelFor(size_t count, const std::function<Status(size_t)>& body) {
  Loop loop{.count = count, .body = body};
  if (count <= 1 || threads() <= 1) {
    loop.Run();
    return loop.error;
  }
  std::unique_lock lock(mutex_);
  loops_.push_back(&loop);
  lock.unlock();
  work_ready_.notify_all();
  loop.Run();
  lock.lock();
  std::erase(loops_, &loop);
  helper_left_.wait(lock, [&] { return loop.helpers == 0; });
  return loop.error;
}

// A thread prefers a queued task to helping with a ParallelFor, because the helpers of a loop sit
// idle while its last items finish.
void ThreadPool::Work() {
  std::unique_lock lock(mutex_);
  while (true) {
    work_ready_.wait(lock, [&] { return stopping_ || !tasks_.empty() || !loops_.empty(); });
    if (!tasks_.empty()) {
      std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
      task = nullptr;
      lock.lock();
    } else if (!loops_.empty()) {
      Loop* loop = loops_.front();
      ++loop->helpers;
      lock.unlock();
      loop->Run();
      lock.lock();
      std::erase(loops_, loop);
      if (--loop->helpers == 0) helper_left_.notify_all();
    } else {
      return;
    }
  }
}

}  // namespace headrace
