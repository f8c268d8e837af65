#pragma once

#include <sys/types.h>

#include <functional>

#include "headrace/base/clock.h"

namespace headrace::cli {

// The exit status of a process that would only fail again if it were restarted.
inline constexpr int kExitRefused = 2;

// The usual limit of 1,024 is too few for a process with a connection to each of its peers.
void RaiseOpenFileLimit();

// Polls `is_over` until it is true or `longest` has passed.
void WaitAtMost(Duration longest, const std::function<bool()>& is_over);

// Says when a server process should stop: on SIGTERM or SIGINT, or when its parent is gone.
// There is at most one in a process.
class Lifetime {
 public:
  // With `parent` zero, the process outlives whoever started it.
  explicit Lifetime(pid_t parent);

  // Waits for a short while. False once the process should stop.
  bool Continue() const;
  static bool IsEnding();
  static bool IsSignalled();
  // Whether a second signal has come, so that the process should stop without draining.
  static bool IsUrgent();
  // Stops the process as a signal would. Thread-safe.
  static void End();

 private:
  pid_t parent_;
};

}  // namespace headrace::cli
