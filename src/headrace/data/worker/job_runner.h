// A worker's computing, apart from its conversations. All of it runs in tasks of a thread pool.
#pragma once

#include <list>
#include <memory>
#include <stop_token>

#include "headrace/base/buffer_pool.h"
#include "headrace/data/worker/lane_cache.h"
#include "headrace/pipeline/program.h"

namespace headrace::data {

// A loaded job. As thread-safe as its program.
class JobRunner {
 public:
  // Borrows `threads`, for native stages.
  JobRunner(uint64_t seed, ThreadPool& threads) : seed_(seed), threads_(threads) {}

  // Called once, before anything else. `host` may be null.
  Status Load(const v1::Job& job, std::span<const Element> constants, Host* host);

  // The answer to `fetch`. Batches are made in `output`, if it is not null.
  Packet Answer(const v1::Fetch& fetch, Allocator* output, std::stop_token stop);

  const Program& program() const { return *program_; }
  Context MakeContext(uint64_t epoch, Allocator* output, std::stop_token stop);

 private:
  uint64_t seed_;
  ThreadPool& threads_;
  BufferPool pool_;
  std::unique_ptr<const Program> program_;
};

// Computes stretches of one lane of one epoch, one at a time.
class LaneRunner {
 public:
  LaneRunner(std::shared_ptr<JobRunner> job, v1::LaneRef lane)
      : job_(std::move(job)), lane_(std::move(lane)) {}

  // Returns early once it has enough to be worth a message.
  LaneResult Run(const LaneWork& work, std::stop_token stop);

 private:
  struct Paused {
    uint64_t next = 0;
    std::unique_ptr<Lane> lane;
  };

  StatusOr<std::unique_ptr<Lane>> Resume(const LaneWork& work, const Context& context);
  // Gives false at the lane's end.
  StatusOr<bool> Fill(const LaneWork& work, const Context& context, LaneResult& result);

  std::shared_ptr<JobRunner> job_;
  v1::LaneRef lane_;
  std::list<Paused> paused_;  // The latest first. There are several while a reader lags.
};

}  // namespace headrace::data
