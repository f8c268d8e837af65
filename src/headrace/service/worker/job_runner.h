// Computes a worker's batches. It knows nothing of links, and runs in the tasks of a thread pool.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <stop_token>

#include "headrace/base/buffer_pool.h"
#include "headrace/pipeline/program.h"
#include "headrace/pipeline/stage_times.h"
#include "headrace/service/worker/lane_work.h"

namespace headrace::service {

// The options for one computation. See Context.
struct Task {
  std::stop_token stop;
  Allocator* output = nullptr;  // Null: the job's own memory.
  GrantedSplits* splits = nullptr;
  std::function<void(const std::string&)> trace;  // If set, the work uses one thread.
  std::function<void()> yield;
};

// A loaded job. It is as thread-safe as its Program.
class JobRunner {
 public:
  // Borrows `threads`, for native stages, and `environment`.
  JobRunner(uint64_t seed, ThreadPool& threads, Environment& environment,
            std::shared_ptr<StageTimes> times)
      : seed_(seed), threads_(threads), environment_(environment), times_(std::move(times)) {}

  // Called once, before anything else. `host` and `importer` may be null.
  Status Load(const v1::Job& job, std::span<const Element> constants, Host* host,
              const Importer* importer, const CacheOptions& cache);

  // A runner of the same loaded program, whose outputs have other contents. Its time counts in no
  // statistics.
  JobRunner(const JobRunner& loaded, Contents contents);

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
  std::shared_ptr<const Program> program_;
  Contents contents_ = Contents::kData;
  std::atomic<uint64_t> latest_bytes_ = 0;  // The size of the last fetched batch.
};

// Computes one lane of one epoch, one LaneWork at a time. An indexed plan has no lanes, so lane n
// then takes every `width`th batch: with a width of 4, lane 1 has batches 1, 5, 9 and so on.
class LaneRunner {
 public:
  LaneRunner(std::shared_ptr<JobRunner> job, v1::LaneRef lane, uint32_t width = 1)
      : job_(std::move(job)), lane_(std::move(lane)), width_(width) {}

  // Returns early once it has enough for one message: 2 ms of work, or 1 MiB.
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
  std::list<Paused> paused_;  // Open cursors, latest first. A lagging reader adds one.
};

}  // namespace headrace::service
