#include "headrace/base/log.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <string>

#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace headrace {
namespace {

std::atomic<LogLevel> level_min = LogLevel::kWarning;

}  // namespace

void SetLogLevel(LogLevel level) { level_min = level; }

void Log(LogLevel level, std::string_view message) {
  if (level < level_min) return;
  std::string line = absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone());
  line += level == LogLevel::kWarning ? " warning: " : " ";
  line += message;
  // Messages quote what peers sent, which must not forge lines or steer a terminal.
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  line += '\n';
  std::fputs(line.c_str(), stderr);
}

}  // namespace headrace
