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
// How long whoever stops waits for the processes of its jobs to be gone.
inline constexpr Duration kProcessEndTime = std::chrono::milliseconds(700);

// For each budget of a loader or a worker, if `processes` such share the host or the cgroup.
inline size_t DefaultMemoryBytes(size_t processes = 1) {
  return std::min<uint64_t>(size_t{1} << 30, MemoryLimitBytes() / 4 / processes);
}

}  // namespace headrace::service
