// Reports a process's exit status to the coordinator, for each task that joined in that process.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "headrace/coordination/agent/coordinator_link.h"
#include "headrace/proto/coordination.pb.h"

namespace headrace::coordination {

// A task that has joined in this process. Thread-safe.
class TaskAtExit {
 public:
  struct LateReport {
    std::function<StatusOr<Client>()> connect;
    v1::Request request;
  };

  virtual ~TaskAtExit() = default;

  // `error` is OK for a status of zero. Gives the report to make if the task has left already.
  virtual std::optional<LateReport> End(const Status& error) = 0;
  // Whether only a late report is left to do.
  virtual bool closed() = 0;
};

// Keeps the task until the process exits. Of those that are closed, only the last few are kept.
void KeepUntilExit(std::shared_ptr<TaskAtExit> task);

// Ends those tasks. exit() calls it, so it is only for a process that ends with _exit().
void EndTasks(int exit_status);

}  // namespace headrace::coordination
