// A worker's computing, apart from its conversations. All of it runs in tasks of a thread pool.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <stop_token>

#include "headrace/base/buffer_pool.h"
#include "headrace/pipeline/program.h"
#include "headrace/pipeline/stage_times.h"
#include "headrace/service/worker/lane_cache.h"

namespace headrace::service {

// What one piece of work runs with. See Context.
struct Task {
  std::stop_token stop;
  Allocator* output = nullptr;  // Null: the job's own memory.
  Pieces* splits = nullptr;
  std::function<void(const std::string&)> trace;  // If set, the work uses one thread.
  std::function<void()> give_way;
};

// A loaded job. As thread-safe as its program.
class JobRunner {
 public:
  // Borrows `threads`, for native stages, and `environment`.
  JobRunner(uint64_t seed, ThreadPool& threads, Environment& environment,
            std::shared_ptr<StageTimes> times)
      : seed_(seed), threads_(threads), environment_(environment), times_(std::move(times)) {}

  // Called once, before anything else. `host` and `importer` may be null.
  Status Load(const v1::Job& job, std::span<const Element> constants, Host* host,
              const Importer* importer);

  Packet Answer(const v1::Fetch& fetch, const Task& task);

  const Program& program() const { return *program_; }
  StageTimes& times() { return *times_; }
  Context MakeContext(uint64_t epoch, const Task& task);
  TimePoint Now() const { return environment_.Now(); }

 private:
  StatusOr<Output> Compute(const v1::Fetch& fetch, int place, Context& context) const;

  uint64_t seed_;
  ThreadPool& threads_;
  Environment& environment_;
  std::shared_ptr<StageTimes> times_;
  ThreadPool no_threads_{"", 0};
  BufferPool buffers_;
  std::unique_ptr<const Program> program_;
  std::atomic<uint64_t> latest_bytes_ = 0;  // Of a batch that was fetched.
};

// Computes stretches of one lane of one epoch, one at a time. An indexed plan has no lanes, so
// there lane n takes outputs n, n + `width` and so on.
class LaneRunner {
 public:
  LaneRunner(std::shared_ptr<JobRunner> job, v1::LaneRef lane, uint32_t width = 1)
      : job_(std::move(job)), lane_(std::move(lane)), width_(width) {}

  // Returns early once it has enough to be worth a message.
  LaneResult Run(const LaneWork& work, const Task& task);

 private:
  struct Paused {
    uint64_t next = 0;
    std::unique_ptr<Lane> lane;
  };

  LaneResult RunIndexed(const LaneWork& work, const Task& task);
  StatusOr<std::unique_ptr<Lane>> Resume(const LaneWork& work, Context context);
  // Gives false at the lane's end.
  StatusOr<bool> Fill(const LaneWork& work, const Context& context, LaneResult& result);

  std::shared_ptr<JobRunner> job_;
  v1::LaneRef lane_;
  uint32_t width_;
  std::list<Paused> paused_;  // The latest first. There are several while a reader lags.
};

}  // namespace headrace::service
