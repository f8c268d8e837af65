#pragma once

#include <optional>

#include "headrace/base/clock.h"
#include "headrace/proto/status.pb.h"

namespace headrace::status {

// Says for how long a dispatcher or a coordinator has had nothing to do, from polls of its status.
class IdleClock {
 public:
  // None while it has work, and until it has had some. Work that came and went since the last call
  // counts too.
  std::optional<Duration> Observe(const v1::ServerStatus& status, TimePoint now);

 private:
  double arrivals_ = 0;
  std::optional<TimePoint> last_busy_;
};

}  // namespace headrace::status
