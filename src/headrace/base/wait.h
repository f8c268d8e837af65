#pragma once

#include <functional>
#include <optional>

#include "headrace/base/clock.h"

namespace headrace {

// How long a call may block.
struct Wait {
  std::optional<Duration> timeout;  // None: without end.
  // If set, it is asked every 50 ms on the caller's thread. False cancels the call.
  std::function<bool()> go_on;
};

}  // namespace headrace
