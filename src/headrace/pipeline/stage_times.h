// Where the threads that run a program spend their time.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "headrace/base/environment.h"
#include "headrace/base/thread_pool.h"

namespace headrace {

// A stage's place among Program::stage_names().
enum class StageNumber : uint32_t { kNone = UINT32_MAX };

class Stopwatch;

// One program's times. They include those of stages that are still running, so one that blocks
// shows. Thread-safe.
class StageTimes {
 public:
  struct Reading {
    std::vector<std::string> names;
    std::vector<Duration> stages;  // Of all threads.
    Duration serial{};             // Their sum, less what idle threads have helped with.
    uint64_t batches = 0;
  };

  // Borrows `environment`.
  explicit StageTimes(Environment& environment) : environment_(environment) {}

  // Called once, before any stopwatch runs. Time outside all other stages is the last one's.
  void SetStages(std::vector<std::string> names);
  void CountBatches(uint64_t count) { batches_ += count; }
  // What has been added since the last call.
  Reading Take();

 private:
  friend class Stopwatch;

  int64_t Ticks() const { return environment_.Now().time_since_epoch().count(); }

  Environment& environment_;
  std::atomic<uint64_t> batches_ = 0;
  std::vector<std::atomic<int64_t>> helped_;
  std::mutex mutex_;  // Guards all below.
  std::vector<std::string> names_;
  std::vector<const Stopwatch*> running_;
  std::vector<int64_t> finished_;
  std::vector<int64_t> taken_;
};

// Times the calling thread for as long as it lives, and meanwhile pauses any that did so before.
class Stopwatch {
 public:
  // Borrows `times`.
  explicit Stopwatch(StageTimes& times);
  Stopwatch(const Stopwatch&) = delete;
  ~Stopwatch();

  // ThreadPool::ParallelFor, with the time of the threads that help added to the caller's stage.
  static Status ParallelFor(ThreadPool& threads, size_t count,
                            const std::function<Status(size_t)>& body);

 private:
  friend class InStage;
  friend class StageTimes;

  // Returns the stage that it was in.
  StageNumber SwitchTo(StageNumber stage);

  StageTimes& times_;
  Stopwatch* const outer_;
  StageNumber outer_stage_ = StageNumber::kNone;
  StageNumber stage_ = StageNumber::kNone;
  // The running stage's has its start subtracted, which makes it negative. So another thread gets
  // all that it needs in one load.
  std::vector<std::atomic<int64_t>> ticks_;
};

// Put one around a program that has no stopwatch, as its stages are not those of any that runs. A
// stage may call such a program, whose time is then that stage's.
class WithoutStopwatch {
 public:
  WithoutStopwatch();
  WithoutStopwatch(const WithoutStopwatch&) = delete;
  ~WithoutStopwatch();

 private:
  Stopwatch* const hidden_;
};

// While it lives, the thread's time is this stage's and not that of the stage which called it.
// It does nothing on a thread without a stopwatch.
class InStage {
 public:
  explicit InStage(StageNumber stage);
  InStage(const InStage&) = delete;
  ~InStage();

 private:
  Stopwatch* const stopwatch_;
  StageNumber outer_ = StageNumber::kNone;
};

}  // namespace headrace
