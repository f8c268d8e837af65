#pragma once

#include <string>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/base/file_descriptor.h"
#include "headrace/cli/lifetime.h"
#include "headrace/rpc/credentials.h"

namespace headrace::cli {

// Tells a supervised process the descriptor of its pipe to the supervisor.
inline constexpr char kSupervisorFlag[] = "--supervisor-fd";

// Tells the supervisor not to restart a process. An exit status cannot say that, since users' code
// may exit with any status.
enum class StopReason : char {
  kRefused = 'r',   // It would only fail again.
  kFinished = 'f',  // Its work is over, and so is that of the others.
};

// The supervised process's end of the pipe.
class SupervisorPipe {
 public:
  // -1 if there is no supervisor.
  explicit SupervisorPipe(int descriptor);

  bool is_supervised() const { return pipe_.valid(); }
  // Called just before the process exits.
  void Report(StopReason reason) const;

 private:
  FileDescriptor pipe_;
};

// Runs a child for each command line, gives it `token` and a pipe, and restarts those that die,
// until `lifetime` ends or one reports a StopReason. Then stops them all and returns the exit
// status. The process must have no other thread.
int Supervise(const std::vector<std::vector<std::string>>& commands, const rpc::Token& token,
              Duration drain_timeout, const Lifetime& lifetime);

}  // namespace headrace::cli
