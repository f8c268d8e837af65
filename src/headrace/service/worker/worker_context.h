// What all of a worker's jobs work with.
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

// Native jobs run on a pool of threads. A worker with a launcher gives each job with host functions
// a process of its own. A worker with a host is in such a process, or in the trainer's: its owner's
// thread runs all tasks, and only native stages use the pool.
struct WorkerContext {
  struct Options {
    int threads = 1;
    size_t memory_bytes = DefaultMemoryBytes();  // For batches that wait for their rank.
    size_t cache_bytes = DefaultMemoryBytes();   // For those that jobs share.
    // These three are borrowed, and may be null.
    Host* host = nullptr;
    Launcher* launcher = nullptr;
    const Importer* importer = nullptr;
  };

  WorkerContext(const Options& options_in, Environment& environment_in)
      : environment(environment_in),
        options(options_in),
        reader_timeout(environment.Patience(std::chrono::seconds(1))),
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
  MemoryBudget budget;            // The loop's, as are the caches and the meter.
  BatchCache cache;
  ConstantCache constants;
  WorkMeter meter;
  uint64_t last_job = 0;  // The loop's too.
  // And so are the streams to processes that have been given up, by when they are to be ended.
  std::multimap<TimePoint, std::shared_ptr<rpc::Multiplexer>> frozen;
  RunningTasks running;
  // Tasks use all that is above their pool, so the order matters.
  EventLoop loop;
  Tracer tracer;
  ThreadPool threads;
  std::optional<ThreadPool> host_tasks;
};

// One job's place in the workshop.
struct JobContext {
  // With a runner that is yet to be loaded. Called on the loop.
  static JobContext For(WorkerContext& worker, const v1::Job& job) {
    const bool hosted = worker.host_tasks.has_value();
    JobContext context{worker, hosted ? *worker.host_tasks : worker.threads, ++worker.last_job,
                       job.share()};
    context.runner = context.Make<JobRunner>(job.seed(), worker.threads, worker.environment,
                                             worker.meter.Add(context.number, hosted));
    return context;
  }

  // An object that is destroyed on the job's threads, where the host's values in it belong.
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

  // For Task::give_way. A lane that has moved here may replay its splits for a long time, and the
  // lanes that are running must not wait for that. So it shares the thread with them, evenly.
  std::function<void()> GiveWay() const {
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
  uint64_t number = 0;
  bool shares = false;  // Whether its batches go through the cache.
  std::shared_ptr<JobRunner> runner;
};

}  // namespace headrace::service
