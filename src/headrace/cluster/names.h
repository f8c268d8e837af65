// The names of tasks and devices, such as /job:worker/replica:0/task:3/device:CPU:0.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "headrace/base/status.h"

namespace headrace {

inline constexpr uint32_t kIndexMax = INT32_MAX;

// A letter, and then letters, digits or underscores.
Status CheckJobName(std::string_view name);
// Decimal digits, up to kIndexMax.
std::optional<uint32_t> ParseIndex(std::string_view text);

// Identifies a task of a cluster, by its job and index. It has no replica.
struct TaskName {
  auto operator<=>(const TaskName&) const = default;

  // From any name with a job and a task.
  static StatusOr<TaskName> Parse(std::string_view text);
  // "/job:worker/task:3".
  std::string ToString() const;

  std::string job;
  uint32_t index = 0;
};

// A full or partial device name. A missing part matches anything.
struct DeviceName {
  bool operator==(const DeviceName&) const = default;

  // Accepts parts in any order, "*" for any, and the legacy forms /cpu:0 and /GPU:1.
  static StatusOr<DeviceName> Parse(std::string_view text);
  // The canonical form.
  std::string ToString() const;
  // Whether the two agree on every part that both give.
  bool AgreesWith(const DeviceName& other) const;
  // Fills the missing parts from `outer`: /task:1 in /job:ps/task:0 gives /job:ps/task:1.
  DeviceName FilledFrom(const DeviceName& outer) const;

  std::optional<std::string> job;
  std::optional<uint32_t> replica;
  std::optional<uint32_t> task;
  std::optional<std::string> type;
  std::optional<uint32_t> index;
};

}  // namespace headrace
