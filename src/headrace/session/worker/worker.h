#pragma once

#include <memory>
#include <vector>

#include "headrace/session/server_call.h"
#include "headrace/session/session_table.h"
#include "headrace/session/worker/steps.h"
#include "headrace/session/worker/worker_session.h"

namespace headrace::session {

// TensorFlow's worker service. Thread-safe. Borrows `context`.
class Worker {
 public:
  explicit Worker(const ServerContext& context);

  std::vector<Handler> Handlers();
  // Drops the idle sessions and orphaned steps of masters that have gone.
  void Sweep();
  void Stop(const Status& reason);

 private:
  Status GetStatus(const ServerCallPtr& call);
  Status CreateSession(const ServerCallPtr& call, const tf::CreateWorkerSessionRequest& request);
  Status DeleteSession(const ServerCallPtr& call, const tf::SessionRequest& request);
  Status RegisterGraph(const ServerCallPtr& call, const tf::RegisterGraphRequest& request);
  Status DeregisterGraph(const ServerCallPtr& call, const tf::DeregisterGraphRequest& request);
  Status RunGraph(const ServerCallPtr& call);
  Status RecvTensor(const ServerCallPtr& call, const tf::StepRequest& request);
  Status CleanupGraph(const ServerCallPtr& call, const tf::StepRequest& request);
  Status CleanupAll(const ServerCallPtr& call, const tf::ResetRequest& request);

  const ServerContext& context_;
  const std::shared_ptr<ops::Variables> variables_;
  SessionTable<WorkerSession> sessions_;
  Steps steps_;
  RecentIds requests_;
};

}  // namespace headrace::session
