#pragma once

#include <algorithm>

#include "headrace/base/clock.h"
#include "headrace/base/random.h"
#include "headrace/base/status.h"

namespace headrace::rpc {

// Whether the error may only mean that the peer is restarting. No other error is worth a retry.
inline bool IsPreemption(const Status& status) {
  return status.code() == StatusCode::kUnavailable || status.code() == StatusCode::kAborted ||
         status.code() == StatusCode::kCancelled;
}

// Says when to dial again. Delays double, with jitter so that a fleet does not dial in step.
class Backoff {
 public:
  explicit Backoff(uint64_t seed) : random_(seed) {}

  bool Due(TimePoint now) const { return now >= due_; }
  void Failed(TimePoint now) { due_ = now + NextDelay(); }
  // Replaces Due and Failed for a caller that has a timer.
  Duration NextDelay() {
    const Duration delay = FromSeconds(delay_seconds_ * random_.Uniform(0.5, 1));
    delay_seconds_ = std::min(2 * delay_seconds_, kDelaySecondsMax);
    return delay;
  }
  void Succeeded() { delay_seconds_ = kDelaySecondsMin; }

 private:
  static constexpr double kDelaySecondsMin = 0.05;
  static constexpr double kDelaySecondsMax = 1;

  Random random_;
  double delay_seconds_ = kDelaySecondsMin;
  TimePoint due_;
};

}  // namespace headrace::rpc
