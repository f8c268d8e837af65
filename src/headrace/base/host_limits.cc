#include "headrace/base/host_limits.h"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <vector>

#include "absl/strings/str_split.h"

namespace headrace {
namespace {

constexpr uint64_t kCheckedBytesMin = 64 << 20;

// The folders of the process's cgroups that have `controller`, and of all above them.
std::vector<std::string> CgroupFolders(const std::string& root, const char* controller) {
  std::vector<std::string> folders;
  std::ifstream memberships(root + "/proc/self/cgroup");
  // "0::/PATH" in version 2, and for example "4:cpu,cpuacct:/PATH" in version 1.
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3 || !fields[2].starts_with('/')) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && std::ranges::count(controllers, controller) == 0) continue;
    std::string mount = root + "/sys/fs/cgroup";
    if (!fields[1].empty()) absl::StrAppend(&mount, "/", controller);
    // A container may see the host's path here while its own cgroup is mounted at the top.
    for (std::string path = fields[2] + "/"; !path.empty();) {
      path.resize(path.rfind('/'));
      folders.push_back(mount + path);
    }
  }
  return folders;
}

std::optional<int64_t> QuotaOf(const std::string& folder) {
  int64_t quota = 0;  // Without a limit, version 2 has "max" and version 1 has -1.
  int64_t period = 0;
  if (std::ifstream both(folder + "/cpu.max"); both) {
    both >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return (quota + period - 1) / period;
}

// The number in the first of a cgroup's files that has one.
std::optional<uint64_t> NumberIn(const std::string& folder,
                                 std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (uint64_t number = 0; std::ifstream(absl::StrCat(folder, "/", name)) >> number)
      return number;
  }
  return std::nullopt;
}

// Parses a file whose lines begin with a name and a number.
std::map<std::string, uint64_t> TableIn(const std::string& path) {
  std::map<std::string, uint64_t> table;
  std::ifstream file(path);
  for (std::string name, rest; file >> name >> table[name];) std::getline(file, rest);
  return table;
}

std::optional<uint64_t> MemoryLimitOf(const std::string& folder) {
  return NumberIn(folder, {"memory.max", "memory.limit_in_bytes"});
}

}  // namespace

std::optional<int64_t> CpuQuota(const std::string& root) {
  std::optional<int64_t> least;
  for (const std::string& folder : CgroupFolders(root, "cpu")) {
    const std::optional<int64_t> quota = QuotaOf(folder);
    if (quota && (!least || *quota < *least)) least = quota;
  }
  return least;
}

uint64_t MemoryLimitBytes(const std::string& root) {
  const uint64_t machine = TableIn(root + "/proc/meminfo")["MemTotal:"] << 10;
  uint64_t least = machine > 0 ? machine : UINT64_MAX;
  for (const std::string& folder : CgroupFolders(root, "memory")) {
    least = std::min(least, MemoryLimitOf(folder).value_or(least));
  }
  return least;
}

uint64_t AvailableMemoryBytes(const std::string& root) {
  auto machine = TableIn(root + "/proc/meminfo");
  uint64_t least = UINT64_MAX;
  if (machine.contains("MemAvailable:")) {
    least = (machine["MemAvailable:"] + machine["SwapFree:"]) << 10;
  }
  for (const std::string& folder : CgroupFolders(root, "memory")) {
    const std::optional<uint64_t> limit = MemoryLimitOf(folder);
    if (!limit) continue;
    auto kinds = TableIn(folder + "/memory.stat");
    // Version 1 counts the cgroups below in its totals alone.
    const std::string total = kinds.contains("total_active_file") ? "total_" : "";
    const uint64_t cached =
        kinds[total + "active_file"] + kinds[total + "inactive_file"] + kinds["slab_reclaimable"];
    const uint64_t used = NumberIn(folder, {"memory.current", "memory.usage_in_bytes"}).value_or(0);
    least = std::min(least, *limit - std::min(*limit, used - std::min(used, cached)));
  }
  return least;
}

Status CheckMemoryAvailable(uint64_t bytes) {
  if (bytes < kCheckedBytesMin) return {};
  const uint64_t available = AvailableMemoryBytes();
  if (bytes <= available) return {};
  return Error(StatusCode::kResourceExhausted, "out of memory for ", bytes,
               " bytes: this host and its cgroups have ", available, " left");
}

uint64_t OpenFileLimit() {
  rlimit files{};
  return ::getrlimit(RLIMIT_NOFILE, &files) == 0 ? files.rlim_cur : UINT64_MAX;
}

}  // namespace headrace
