#pragma once

#include "headrace/proto/data.pb.h"
#include "headrace/service/monitor/recent_rates.h"

namespace headrace::service {

// Divides a trainer's time into waiting for batches and working on them. Pauses between epochs are
// neither, and the wait for the very first batch is dropped once it ends. A pure state machine.
class WaitMeter {
 public:
  enum class State { kPaused, kWaiting, kWorking };

  explicit WaitMeter(TimePoint now) : entered_(now), counted_(now), reported_(now) {}

  State state() const { return state_; }
  // Also brings the figures up to `now`, so it is useful even if the state stays the same.
  void Enter(State state, TimePoint now);
  // Takes no time argument, so that a batch which is ready costs no reading of the clock.
  void OnBatch(size_t bytes);

  double wait_share() const { return recent_.PerSecond()[1]; }
  Duration present_wait() const {
    return state_ == State::kWaiting ? counted_ - entered_ : Duration();
  }
  Duration since_report() const { return counted_ - reported_; }
  // Fills in only the counts, the times and the wait share.
  v1::ReaderReport Report();

 private:
  struct Counts {
    uint64_t batches = 0;
    uint64_t bytes = 0;
    Duration waited{};
  };

  State state_ = State::kPaused;
  TimePoint entered_;
  TimePoint counted_;
  TimePoint reported_;
  Counts total_;
  Counts told_;
  uint64_t batches_counted_ = 0;
  RecentRates<2> recent_{kRecentStepsMin};  // Batches, and seconds waited.
};

}  // namespace headrace::service
