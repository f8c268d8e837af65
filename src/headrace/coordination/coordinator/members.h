#pragma once

#include "headrace/coordination/coordinator/barriers.h"
#include "headrace/coordination/coordinator/context.h"

namespace headrace::coordination {

// How long agents get to reconnect after a restart, when they may be at their longest back-off.
inline constexpr Duration kReturnTime = std::chrono::seconds(2);

// Tracks the agents that have joined: their heartbeats, departures, deaths and stalls. It also
// fails a run and begins the next. docs/coordination.md has the rules.
class Members {
 public:
  Members(CoordinatorContext& context, Barriers& barriers)
      : context_(context), barriers_(barriers) {}

  // Called once, after recovery.
  Status Begin();
  // Fills in who the caller is, and records that it is alive. A result is the answer to the call,
  // which must then not be served.
  std::optional<v1::Reply> Identify(Call& call);

  void Heartbeat(const Call& call);
  void Leave(const Call& call);
  void Report(const Call& call);
  // For a task that has left, and whose process has then exited with an error.
  void FailAfterLeaving(const v1::Request::Join& join, uint32_t task);
  void OnConnectionLost(uint64_t incarnation);
  void OnTick();

  // Dismisses the tasks of the current run, and drops its keys and barriers.
  void BeginRun();
  // `final_reply` answers the session's held calls. If it is a dismissal, the agent gets it too.
  void EndSession(uint64_t incarnation, const v1::Reply& final_reply);

 private:
  std::optional<v1::Reply> IdentifyAtGateway(Call& call);
  v1::Failure FailureIn(const v1::Failure& report, uint32_t task) const;
  // `failure` is null if the task has left normally.
  void RemoveTask(uint32_t task, const v1::Failure* failure);
  void FailRun(const v1::Failure& failure);
  Duration TimeoutOf(const State::Session& session) const;
  void CheckLiveness();

  CoordinatorContext& context_;
  Barriers& barriers_;
};

}  // namespace headrace::coordination
