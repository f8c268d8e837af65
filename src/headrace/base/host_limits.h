// The CPU, memory and file limits that the machine, its cgroups and `ulimit` set for this process.
// /proc and /sys are looked up below `root`. Cgroups may be of version 1 or 2. The strictest limit
// among the process's cgroup and its ancestors applies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "headrace/base/status.h"

namespace headrace {

// The CPUs' worth of time that the cgroups allow, rounded up. None if there is no limit.
std::optional<int64_t> CpuQuota(const std::string& root = "");

// The machine's memory, or the cgroups' limit if that is less.
uint64_t MemoryLimitBytes(const std::string& root = "");
// The memory that could be allocated now, counting cached files as free. Reads several files.
uint64_t AvailableMemoryBytes(const std::string& root = "");
// ResourceExhausted if `bytes` are not available. Quick for less than 64 MiB, which always pass.
Status CheckMemoryAvailable(uint64_t bytes);

// The soft limit of `ulimit -n`.
uint64_t OpenFileLimit();

}  // namespace headrace
