#pragma once

#include <memory>
#include <vector>

#include "headrace/session/master/master_session.h"
#include "headrace/session/server_call.h"
#include "headrace/session/session_table.h"

namespace headrace::session {

// TensorFlow's master service. Thread-safe. Borrows `context`.
class Master {
 public:
  explicit Master(const ServerContext& context) : context_(context) {}

  std::vector<Handler> Handlers();
  // Closes the sessions that have been idle for too long, and keeps the others open on their tasks.
  // Calls must not overlap.
  void Sweep();
  // Fails all steps, now and later, of sessions with a task that matches `lost`. They can still be
  // closed.
  void FailSessions(const Status& reason, const DeviceName& lost);
  // Closes all sessions, and calls `done` when their tasks have answered.
  void Stop(const Status& reason, std::function<void()> done);

 private:
  using SessionPtr = std::shared_ptr<MasterSession>;

  Status CreateSession(const ServerCallPtr& call, const tf::CreateSessionRequest& request);
  Status ExtendSession(const ServerCallPtr& call, const tf::ExtendSessionRequest& request);
  Status CloseSession(const ServerCallPtr& call, const tf::SessionRequest& request);
  Status ListDevices(const ServerCallPtr& call, const tf::SessionRequest& request);
  Status Reset(const ServerCallPtr& call, tf::ResetRequest& request);
  Status RunStep(const ServerCallPtr& call);
  Status PartialRunSetup(const ServerCallPtr& call, const tf::PartialRunSetupRequest& request);
  Status MakeCallable(const ServerCallPtr& call, const tf::MakeCallableRequest& request);
  Status RunCallable(const ServerCallPtr& call);
  Status ReleaseCallable(const ServerCallPtr& call, const tf::CallableRequest& request);

  // Finds the session and marks it in use until the call ends. Closing the session cancels the
  // call.
  StatusOr<SessionPtr> Enter(const ServerCallPtr& call, const std::string& handle,
                             int64_t request_id);
  // Cancels the call after `timeout_ms`, unless that is zero, or just before the caller's deadline.
  void Limit(const ServerCallPtr& call, int64_t timeout_ms);
  Status RunWhole(const ServerCallPtr& call, const StepPlanPtr& plan,
                  std::vector<ReceivedValue> feeds, const tf::RunOptions& options,
                  TensorField fetches);
  Status RunPart(const ServerCallPtr& call, const SessionPtr& session,
                 std::vector<ReceivedValue> feeds, const tf::RunStepRequest& request);
  void Answer(const ServerCallPtr& call, StatusOr<StepOutput> output, TensorField fetches) const;
  void Close(const std::vector<SessionPtr>& sessions, const Status& reason,
             std::function<void()> done);

  std::vector<WorkerGroupPtr> WorkerGroups();

  const ServerContext& context_;
  SessionTable<MasterSession> sessions_;
  RecentIds requests_;
  TimePoint last_keepalive_ = Clock::now();
};

}  // namespace headrace::session
