// The threads, caches and budgets of a worker, and each job's handle on them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/rpc/multiplexer.h"
#include "headrace/service/defaults.h"
#include "headrace/service/worker/batch_cache.h"
#include "headrace/service/worker/fork_server.h"
#include "headrace/service/worker/job_constants.h"
#include "headrace/service/worker/tracer.h"
#include "headrace/service/worker/work_meter.h"

namespace headrace::service {

// Tracks the tasks that a worker's threads are running, to detect stuck ones. Thread-safe.
class RunningTasks {
 public:
  struct Task {
    uint64_t job = 0;  // Its JobContext::number.
    // Set by Poll: when it first saw the task, and when the task's job was last wanted.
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

  // Returns the running tasks, oldest first. Call it often, since only this call times them.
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

// What all jobs of one worker share. Native jobs run on the thread pool. With a launcher, each job
// that has host (Python) functions gets its own process. With a host, the worker is in such a
// process or in the trainer's: its owner's thread runs all tasks, and only native stages use the
// thread pool. But if the host only reads URLs, the job's tasks run on the pool.
struct WorkerContext {
  struct Options {
    int threads = 1;
    size_t memory_bytes = DefaultMemoryBytes();  // For batches that wait for their rank.
    size_t cache_bytes = DefaultMemoryBytes();   // For the batches of jobs with share=True.
    // These three are borrowed, and may be null.
    Host* host = nullptr;
    Launcher* launcher = nullptr;
    const Importer* importer = nullptr;
    CacheOptions disk_cache;
  };

  WorkerContext(const Options& options_in, Environment& environment_in)
      : environment(environment_in),
        options(options_in),
        reader_timeout(environment.BlockingTime(std::chrono::seconds(1))),
        budget{.limit = options.memory_bytes},
        cache(options.cache_bytes),
        constants(options.cache_bytes),
        meter(options.threads, environment),
        loop(environment),
        tracer(loop, reader_timeout),
        threads("headrace-work", options.threads, environment) {
    if (options.host) host_tasks.emplace("", 0, environment);
  }

  void EndFrozen(TimePoint now) {
    for (; !frozen.empty() && frozen.begin()->first <= now; frozen.erase(frozen.begin())) {
      frozen.begin()->second->Close(Error(StatusCode::kAborted, "it was frozen"));
    }
  }

  bool NeedsProcess(const v1::Job& job) const {
    return options.launcher && job.pipeline().has_host_code();
  }

  Environment& environment;
  const Options options;
  const Duration reader_timeout;  // How long a computing thread waits for a reader.
  MemoryBudget budget;            // Only the loop's thread uses the members from here to `frozen`.
  BatchCache cache;
  ConstantCache constants;
  WorkMeter meter;
  uint64_t last_job = 0;
  // The streams to frozen job processes, by the time at which to close them.
  std::multimap<TimePoint, std::shared_ptr<rpc::Multiplexer>> frozen;
  RunningTasks running;
  // Tasks use the members above their thread pool, so the pools must be destroyed first.
  EventLoop loop;
  Tracer tracer;
  ThreadPool threads;
  std::optional<ThreadPool> host_tasks;
};

// One job's runner, and the threads on which its tasks run.
struct JobContext {
  // Makes one whose runner is not loaded yet. Call it on the loop.
  static JobContext For(WorkerContext& worker, const v1::Job& job) {
    const bool hosted = worker.host_tasks && !job.pipeline().host_only_reads_urls();
    JobContext context{worker, hosted ? *worker.host_tasks : worker.threads, ++worker.last_job,
                       job.share()};
    context.runner = context.Make<JobRunner>(job.seed(), worker.threads, worker.environment,
                                             worker.meter.Add(context.number, hosted));
    return context;
  }

  // Makes an object that will be destroyed on the job's threads, since it may hold Python values.
  template <typename T, typename... Arguments>
  std::shared_ptr<T> Make(Arguments&&... arguments) const {
    return {new T(std::forward<Arguments>(arguments)...),
            [tasks = &executor](T* object) { tasks->Post([object] { delete object; }); }};
  }

  void Run(std::function<void()> task) const {
    executor.Post([&running = worker.running, job = number, task = std::move(task)] {
      running.Run(job, task);
    });
  }

  // For Task::yield. A lane that has moved here may replay its splits for a long time, and other
  // lanes must not wait for that. So after every 2 ms, it runs queued tasks for up to 2 ms.
  std::function<void()> MakeYield() const {
    return [tasks = &executor, &clock = worker.environment, due = TimePoint()]() mutable {
      thread_local int depth = 0;
      constexpr int kDepthMax = 64;
      constexpr Duration kTurn = std::chrono::milliseconds(2);
      if (clock.Now() < due || depth == kDepthMax) return;
      ++depth;
      for (const TimePoint end = clock.Now() + kTurn;
           tasks->RunQueuedTask() && clock.Now() < end;) {
      }
      --depth;
      due = clock.Now() + kTurn;
    };
  }

  WorkerContext& worker;
  ThreadPool& executor;
  uint64_t number = 0;  // Unique in this worker.
  bool shares = false;  // Whether its batches go through the BatchCache (share=True).
  std::shared_ptr<JobRunner> runner;
  // Borrowed. They are the worker's, unless the context is for probes.
  MemoryBudget* budget = &worker.budget;
  BatchCache* cache = &worker.cache;
};

}  // namespace headrace::service
