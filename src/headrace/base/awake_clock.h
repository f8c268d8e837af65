#pragma once

#include <algorithm>

#include "headrace/base/clock.h"

namespace headrace {

// The time, less any for which this process was frozen, so that it does not wake to find all its
// peers silent. It must be read at least once in each `gap_max`. Not thread-safe.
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
