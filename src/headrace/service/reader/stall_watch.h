#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "headrace/base/clock.h"

namespace headrace::service {

// Says how long a worker's task may run before a reader asks others for its work too.
//
// A stuck task cannot be told from a slow one, and the sample may hold up whoever computes it. So
// the patience is several times the slowest answer so far, and each further worker that is asked
// for the same batch gets as long as all before it together.
class StallTimeout {
 public:
  void OnAnswer(Duration computed) { slowest_ = std::max(slowest_, computed); }

  // Whether to give up on a task that has run for `task`. `ticket` is the reader's first that has
  // no answer.
  bool GiveUp(Duration task, Duration worker_timeout, uint64_t ticket, TimePoint now) {
    const TimePoint start = now - task;
    const Duration earlier = ticket == ticket_ ? start - first_start_ : Duration();
    if (task < std::max({worker_timeout, 4 * slowest_, earlier})) return false;
    if (std::exchange(ticket_, ticket) != ticket) first_start_ = start;
    return true;
  }

 private:
  Duration slowest_{};
  std::optional<uint64_t> ticket_;
  TimePoint first_start_;  // Of the first task that was given up while that ticket had no answer.
};

}  // namespace headrace::service
