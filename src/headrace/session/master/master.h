#pragma once

#include <memory>
#include <vector>

#include "headrace/session/master/master_session.h"
#include "headrace/session/recent_ids.h"
#include "headrace/session/session_table.h"

namespace headrace::session {

// TensorFlow's master service. Thread-safe. Borrows `facilities`.
class Master {
 public:
  explicit Master(const Facilities& facilities) : facilities_(facilities) {}

  std::vector<Handler> Handlers();
  // Closes the sessions that have been idle for too long, and keeps the others open on their tasks.
  // Calls must not overlap.
  void Sweep();
  // Sessions with a task that matches `lost` give `reason` from now on, but can still be closed.
  void Condemn(const Status& reason, const DeviceName& lost);
  // Calls `done` when the tasks have heard.
  void Stop(const Status& reason, std::function<void()> done);

 private:
  using SessionPtr = std::shared_ptr<MasterSession>;

  Status CreateSession(const ExchangePtr& exchange);
  Status ExtendSession(const ExchangePtr& exchange);
  Status CloseSession(const ExchangePtr& exchange);
  Status ListDevices(const ExchangePtr& exchange);
  Status Reset(const ExchangePtr& exchange);
  Status RunStep(const ExchangePtr& exchange);
  Status PartialRunSetup(const ExchangePtr& exchange);
  Status MakeCallable(const ExchangePtr& exchange);
  Status RunCallable(const ExchangePtr& exchange);
  Status ReleaseCallable(const ExchangePtr& exchange);

  // The session is in use until the exchange ends, and closing it cancels that.
  StatusOr<SessionPtr> Enter(const ExchangePtr& exchange, const std::string& handle,
                             int64_t request_id);
  // Cancels the exchange after `timeout_ms`, unless that is zero, or just before its caller would.
  void Limit(const ExchangePtr& exchange, int64_t timeout_ms);
  Status RunWhole(const ExchangePtr& exchange, const PlanPtr& plan, std::vector<Unpacked> feeds,
                  const tf::RunOptions& options, TensorField fetches);
  Status RunPart(const ExchangePtr& exchange, const SessionPtr& session,
                 std::vector<Unpacked> feeds, const tf::RunStepRequest& request);
  void Answer(const ExchangePtr& exchange, StatusOr<Harvest> harvest, TensorField fetches) const;
  void Close(const std::vector<SessionPtr>& sessions, const Status& reason,
             std::function<void()> done);

  std::vector<TeamPtr> Teams();

  const Facilities& facilities_;
  SessionTable<MasterSession> sessions_;
  RecentIds requests_;
  TimePoint last_reminder_ = Clock::now();
};

}  // namespace headrace::session
