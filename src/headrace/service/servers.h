// The dispatcher and the worker, listening on a network.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/cluster/locator.h"
#include "headrace/pipeline/importer.h"
#include "headrace/proto/data.pb.h"
#include "headrace/rpc/credentials.h"
#include "headrace/service/adapter.h"
#include "headrace/service/defaults.h"
#include "headrace/service/worker/fork_server.h"

namespace headrace::v1 {
class ServerStatus;
}  // namespace headrace::v1

namespace headrace::service {

class Server {
 public:
  // Stops. A worker then waits for the samples that it is computing.
  virtual ~Server() = default;
  virtual Address address() const = 0;
  // Fills in the details, and `not_ready`. Thread-safe, and waits at most for its own loop.
  virtual void Describe(v1::ServerStatus& status) = 0;
  // A dispatcher tells all who are there, or come before it stops, that the pool has ended for
  // good.
  virtual void ShutDownPool() {}
  // Begins to hand its work to others. It can be stopped without a stall once it is drained.
  virtual void Drain() {}
  virtual bool drained() const { return true; }
  // Closes every stream, promptly even if users' code is stuck.
  virtual void Stop() = 0;
};

// What the workers and readers of a dismissed pool are refused with.
inline constexpr StatusCode kPoolShutDown = StatusCode::kOutOfRange;

struct DispatcherOptions {
  Address listen;
  rpc::Credentials credentials;
  rpc::Accept admin;  // May be empty.
  Duration worker_timeout = kDefaultWorkerTimeout;
  Duration job_timeout = kDefaultJobTimeout;
  v1::DeploymentMode mode = v1::HYBRID;
  std::string state_dir;  // Empty: no journal.
  // Called, on another thread, if the journal can no longer be written.
  std::function<void(const Status&)> on_failure;
  DispatcherAdapter* adapter = nullptr;  // Borrowed. May be null.
};

struct WorkerOptions {
  Address listen;
  // An empty host or a zero port is filled in from the listening address.
  Address advertise;
  Locator dispatcher;
  rpc::Credentials credentials;
  rpc::Accept admin;  // May be empty.
  int threads = 1;
  size_t memory_bytes = DefaultMemoryBytes();
  size_t cache_bytes = DefaultMemoryBytes();
  std::vector<std::string> tags;
  // These three are borrowed, and may be null.
  Launcher* launcher = nullptr;
  const Importer* importer = nullptr;
  WorkerAdapter* adapter = nullptr;
  // Called, on another thread, if the dispatcher refuses the worker for good.
  std::function<void(const Status&)> on_refused;
  // Likewise, if a thread is stuck in a job that has gone.
  std::function<void()> on_stuck;
};

StatusOr<std::unique_ptr<Server>> StartDispatcher(const DispatcherOptions& options);
StatusOr<std::unique_ptr<Server>> StartWorker(const WorkerOptions& options);

}  // namespace headrace::service
