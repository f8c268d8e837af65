#pragma once

#include <functional>
#include <optional>

#include "headrace/base/clock.h"

namespace headrace {

// How long a call may block.
struct Wait {
  std::optional<Duration> timeout;  // None: no limit.
  // If set, it is called every 50 ms on the caller's thread. Returning false cancels the call.
  std::function<bool()> go_on;
};

}  // namespace headrace
