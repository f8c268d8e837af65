#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

#include "headrace/data/reader/connections.h"

namespace headrace::data {

// One rank's end of a job: hands out its batches in order, and prefetches into the next epoch.
// Thread-safe; threads that share a pass each get different batches.
class Reader final : private Switchboard::Handler {
 public:
  struct Options {
    Share share;
    size_t memory_bytes = size_t{1} << 30;
    bool private_workers = false;  // No other rank reads from this network's workers.
  };

  // One walk through an epoch.
  class Pass {
    friend class Reader;
    enum class State { kCurrent, kFinished, kSuperseded };
    State state_ = State::kCurrent;  // Guarded by the reader's mutex.
  };

  struct Stats {
    uint64_t epoch = 0;
    uint64_t step = 0;
    uint64_t valid_rows = 0;  // Of the batch handed out last.
    uint64_t batches = 0;
    size_t buffered_bytes = 0;
    Duration waited{};
    bool reached_dispatcher = false;
  };

  // Starts to connect, and returns at once.
  static StatusOr<std::unique_ptr<Reader>> Start(JobSpec spec, const Options& options,
                                                 std::unique_ptr<Network> network);
  ~Reader() override { Close(); }

  // Waits until the job is loaded on all workers that can be reached, and at least `workers_min`.
  // Here and in Next, DeadlineExceeded says what is awaited, and the call may be made again.
  Status Connect(size_t workers_min, TimePoint deadline);

  // Starts `epoch`, or the current one, from its beginning. That supersedes a pass under way.
  std::shared_ptr<Pass> BeginPass(std::optional<uint64_t> epoch = std::nullopt);
  // The next batch, or none at the end of the pass.
  StatusOr<std::optional<Output>> Next(Pass& pass, TimePoint deadline);

  // Wakes all callers, and lets the workers free the job. Later calls give Cancelled.
  void Close();

  Stats stats();
  std::vector<WorkerStats> workers();
  std::vector<std::string> TakeWarnings();

 private:
  Reader(JobSpec spec, const Plan& plan, const Options& options, std::unique_ptr<Network> network);

  void OnPacket(LinkId link, Packet packet) override;
  void OnClosed(LinkId link, const Status& reason) override;
  void OnTick(TimePoint now) override;

  // Runs `event` under the lock, and then acts on the schedule.
  template <typename Event>
  void Handle(Event event);
  void PostAdvanceLocked();
  bool ReadyLocked(const Pass& pass) const;

  std::mutex close_mutex_;  // Held through Close.
  std::unique_ptr<Network> network_;
  Switchboard board_;

  std::mutex mutex_;  // Guards all below.
  std::condition_variable changed_;
  Schedule schedule_;
  std::optional<Connections> connections_;  // Empty once closed.
  Status failure_;                          // Once set, every call returns it.
  std::shared_ptr<Pass> pass_;
  bool advance_posted_ = false;
  int connecting_ = 0;
  Stats stats_;
};

}  // namespace headrace::data
