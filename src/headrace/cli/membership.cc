#include "headrace/cli/membership.h"

#include "headrace/base/log.h"
#include "headrace/base/thread_pool.h"
#include "headrace/cli/lifetime.h"

namespace headrace::cli {
namespace {

using coordination::Agent;

constexpr std::chrono::milliseconds kRetryDelay(250);

// No later attempt would fare better.
bool IsRefusal(const Status& status) {
  return absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status) ||
         absl::IsInvalidArgument(status) || absl::IsUnimplemented(status) ||
         absl::IsNotFound(status);
}

}  // namespace

Membership::Membership(session::Server& server, TaskName task, coordination::Client client)
    : server_(server),
      task_(std::move(task)),
      client_(std::move(client)),
      thread_(NamedThread("headrace-member", [this] { Run(); })) {}

Status Membership::Leave() {
  is_leaving_ = true;
  if (thread_.joinable()) thread_.join();
  return refusal_;
}

void Membership::Run() {
  const Agent::Options options{.task = task_, .devices = {server_.device()}, .wait_for_all = false};
  for (Status last; !is_leaving_;) {
    const auto agent = Agent::Join(options, client_, wait_);
    if (IsRefusal(agent.status())) {
      refusal_ = agent.status();
      return Lifetime::End();
    }
    if (agent.ok()) Log(LogLevel::kInfo, "joined " + client_.name);
    const Status end = agent.ok() ? Watch(**agent) : agent.status();
    if (is_leaving_) return;
    if (agent.ok()) server_.AbortSteps(Error(StatusCode::kAborted, end.message()), {});
    if (agent.ok() || end != last) Log(LogLevel::kWarning, Message(end));
    if (!agent.ok()) std::this_thread::sleep_for(kRetryDelay);
    last = end;
  }
}

// A recoverable task's failure does not end the run, but it may leave a step waiting.
Status Membership::Watch(Agent& agent) {
  std::vector<v1::TaskStatus> before;
  for (std::optional<uint64_t> version;;) {
    HR_ASSIGN_OR_RETURN(Agent::States states, agent.Watch(version, wait_));
    for (size_t i = 0; i < std::min(before.size(), states.tasks.size()); ++i) {
      const v1::TaskStatus& now = states.tasks[i];
      if (before[i].state() != v1::TaskStatus::ALIVE) continue;
      if (now.state() != v1::TaskStatus::FAILED && now.incarnation() == before[i].incarnation())
        continue;
      const TaskName task{now.task().job(), now.task().index()};
      const std::string what = task.ToString() + " has failed";
      Log(LogLevel::kWarning, what);
      server_.AbortSteps(Error(StatusCode::kAborted, what), {.job = task.job, .task = task.index});
    }
    version = states.version;
    before = std::move(states.tasks);
  }
}

}  // namespace headrace::cli
