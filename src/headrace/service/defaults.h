// The loaders' and servers' defaults, which their options and the command's flags share.
#pragma once

#include <algorithm>
#include <cstddef>

#include "headrace/base/clock.h"
#include "headrace/base/host_limits.h"

namespace headrace::service {

inline constexpr Duration kDefaultWorkerTimeout = std::chrono::seconds(10);
inline constexpr Duration kDefaultJobTimeout = std::chrono::minutes(5);
inline constexpr Duration kDefaultDrainTimeout = std::chrono::seconds(10);
// How long a stopping worker or loader waits for its jobs' processes to exit.
inline constexpr Duration kProcessEndTime = std::chrono::milliseconds(700);

// The default for each memory budget, when `processes` loaders or workers share the host or cgroup.
inline size_t DefaultMemoryBytes(size_t processes = 1) {
  return std::min<uint64_t>(size_t{1} << 30, MemoryLimitBytes() / 4 / processes);
}

}  // namespace headrace::service
