// The servers' log: one line an event, on standard error. Thread-safe.
#pragma once

#include <string_view>

namespace headrace {

enum class LogLevel { kInfo, kWarning, kNone };

// Lines below `level` are dropped. A process starts at kWarning, so a trainer's output stays clean.
void SetLogLevel(LogLevel level);

void Log(LogLevel level, std::string_view message);

}  // namespace headrace
