#pragma once

#include <algorithm>

#include "headrace/base/clock.h"

namespace headrace {

// A clock that stands still while this process is suspended, so that the process does not wake up
// and time out all of its peers. A gap between two calls of Advance counts as `gap_max` at most:
// with 0.5 s, a SIGSTOP of a minute advances it by 0.5 s. Not thread-safe.
class AwakeClock {
 public:
  AwakeClock(TimePoint start, Duration gap_max) : gap_max_(gap_max), real_(start), now_(start) {}

  TimePoint Advance(TimePoint real) {
    now_ += std::clamp(real - real_, Duration(), gap_max_);
    real_ = std::max(real_, real);
    return now_;
  }
  TimePoint now() const { return now_; }

 private:
  Duration gap_max_;
  TimePoint real_;
  TimePoint now_;
};

}  // namespace headrace
