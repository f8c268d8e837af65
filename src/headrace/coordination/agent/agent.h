#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "headrace/base/wait.h"
#include "headrace/coordination/agent/coordinator_link.h"

namespace headrace::coordination {

using headrace::Wait;

// One process's part in a coordinated run. docs/coordination.md says what each call does.
// Thread-safe. FailureOf gives the tasks that an error names.
//
// If a task's process exits with a status other than zero, the run fails, even if the task has left
// by then. If it exits with zero, the task leaves.
class Agent {
 public:
  struct Options {
    // Without a task it is a guest, and can use only the keys of `space`.
    std::optional<TaskName> task;
    std::string space;
    std::vector<std::string> devices;
    bool wait_for_all = true;
    bool recoverable = false;
    Duration stall_timeout{};  // Zero: the coordinator's.
    Duration outage_max = std::chrono::minutes(5);
    // Called once at most, when the run has failed or the coordinator is lost. It runs on one of
    // the agent's own threads, so it must not block, or close the agent.
    std::function<void(const Status&)> on_error;
  };

  struct States {
    uint64_t version = 0;
    std::vector<v1::TaskStatus> tasks;
  };

  struct Swap {
    bool done = false;
    std::optional<std::string> found;  // If it was not done.
  };

  static StatusOr<std::unique_ptr<Agent>> Join(const Options& options, Client client,
                                               const Wait& wait = {},
                                               Environment& environment = Environment::Real());
  ~Agent() {
    if (!closes_at_exit_) Close();
  }

  uint32_t job_size() const { return join_.job_size(); }
  // Whether it has taken the place of an earlier process, in a run that goes on.
  bool rejoined() const { return join_.rejoined(); }

  // Waits until all tasks have joined.
  StatusOr<std::map<TaskName, std::vector<std::string>>> Devices(const Wait& wait = {});
  // No `members` means all tasks.
  Status Barrier(const std::string& name, const std::vector<TaskName>& members = {},
                 const Wait& wait = {});
  Status CancelBarrier(const std::string& name, const Wait& wait = {});
  // Waits until all `members` that are alive have asked, and gives each the same answer.
  StatusOr<std::vector<TaskName>> AgreeOnAlive(const std::vector<TaskName>& members = {},
                                               const Wait& wait = {});
  // With a `version`, waits until the states are no longer that one.
  StatusOr<States> Watch(std::optional<uint64_t> version = {}, const Wait& wait = {});

  Status Set(std::string key, std::string value, const Wait& wait = {});
  Status Append(std::string key, std::string value, const Wait& wait = {});
  // Waits for the key.
  StatusOr<std::string> Get(std::string key, const Wait& wait = {});
  StatusOr<std::optional<std::string>> TryGet(std::string key, const Wait& wait = {});
  StatusOr<int64_t> Add(std::string key, int64_t amount, const Wait& wait = {});
  // No `expected` means that the key must be absent.
  StatusOr<Swap> CompareAndSet(std::string key, std::optional<std::string> expected,
                               std::string value, const Wait& wait = {});
  // Takes the first item off a value in which each follows its size, as four bytes, little-endian.
  // The key goes with its last item. None if it is absent.
  StatusOr<std::optional<std::string>> Pop(std::string key, const Wait& wait = {});
  // How many keys were deleted.
  StatusOr<int64_t> Delete(std::string key, const Wait& wait = {});
  StatusOr<std::map<std::string, std::string>> List(std::string directory, bool keys_only = false,
                                                    const Wait& wait = {});

  // These two do not block. The first fails once the run has.
  Status Progress(int64_t step);
  void NotifyPreemption() { link_->Preempt(); }
  // True at one step, the same on all tasks, after a notice. It blocks only while that is agreed.
  StatusOr<bool> ShouldCheckpoint(int64_t step, const Wait& wait = {});
  // Blocks until `on_error` is due, and gives its error, or Cancelled once the agent is closed.
  Status AwaitError() { return link_->AwaitFailure(TimePoint::max()); }

  // Waits for the other tasks to call this too, and closes.
  Status Shutdown(const Wait& wait = {});
  // Leaves in good order or, with an `error`, fails the run. Calls in flight and later calls give
  // Cancelled.
  void Close(const Status& error = {});
  // For a task whose process is ending with a status that is not known yet. Calls give Cancelled as
  // after Close, but the others hear only at the exit, or after a few seconds, how it has ended.
  void CloseAtExit();

 private:
  class LinkRunner;

  Agent(const CoordinatorLink::Options& options, Client client, Environment& environment);

  StatusOr<v1::Reply> Finish(const CoordinatorLink::RequestPtr& pending, const Wait& wait);
  StatusOr<v1::Reply> Call(v1::Request request, const Wait& wait);

  const std::shared_ptr<CoordinatorLink> link_;
  v1::Reply::Joined join_;
  const std::shared_ptr<LinkRunner> runner_;
  std::atomic<bool> closes_at_exit_ = false;
};

}  // namespace headrace::coordination
