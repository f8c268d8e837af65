#pragma once

#include <memory>
#include <vector>

#include "headrace/session/recent_ids.h"
#include "headrace/session/session_table.h"
#include "headrace/session/worker/steps.h"
#include "headrace/session/worker/worker_session.h"

namespace headrace::session {

// TensorFlow's worker service. Thread-safe. Borrows `facilities`.
class Worker {
 public:
  explicit Worker(const Facilities& facilities);

  std::vector<Handler> Handlers();
  // Drops what masters have left behind.
  void Sweep();
  void Stop(const Status& reason);

 private:
  Status GetStatus(const ExchangePtr& exchange);
  Status CreateSession(const ExchangePtr& exchange);
  Status DeleteSession(const ExchangePtr& exchange);
  Status RegisterGraph(const ExchangePtr& exchange);
  Status DeregisterGraph(const ExchangePtr& exchange);
  Status RunGraph(const ExchangePtr& exchange);
  Status RecvTensor(const ExchangePtr& exchange);
  Status CleanupGraph(const ExchangePtr& exchange);
  Status CleanupAll(const ExchangePtr& exchange);

  const Facilities& facilities_;
  const std::shared_ptr<ops::Variables> variables_;
  SessionTable<WorkerSession> sessions_;
  Steps steps_;
  RecentIds requests_;
};

}  // namespace headrace::session
