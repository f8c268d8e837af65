// The dispatcher and the worker, listening on a network.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/cluster/locator.h"
#include "headrace/pipeline/registry.h"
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
  // Stops the server. A worker then waits for the samples that it is computing.
  virtual ~Server() = default;
  virtual Address address() const = 0;
  // Fills in the server's details and `not_ready`. Thread-safe. It waits only for the event loop.
  virtual void Describe(v1::ServerStatus& status) = 0;
  // Makes a dispatcher refuse every present and later peer with kPoolShutDown, so that they exit.
  virtual void ShutDownPool() {}
  // Starts to move a worker's work to others. Once it is drained, stopping it stalls no reader.
  virtual void Drain() {}
  virtual bool drained() const { return true; }
  // Closes every stream, promptly even if users' code is stuck.
  virtual void Stop() = 0;
};

// The code with which a dispatcher closes its links after ShutDownPool.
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
  CacheOptions disk_cache;
  std::vector<std::string> tags;
  // These three are borrowed, and may be null.
  Launcher* launcher = nullptr;
  const Importer* importer = nullptr;
  WorkerAdapter* adapter = nullptr;
  // Called, on another thread, if the dispatcher refuses the worker for good.
  std::function<void(const Status&)> on_refused;
  // Called, on another thread, if a thread is stuck in a job that no longer has readers.
  std::function<void()> on_stuck;
};

StatusOr<std::unique_ptr<Server>> StartDispatcher(const DispatcherOptions& options);
StatusOr<std::unique_ptr<Server>> StartWorker(const WorkerOptions& options);

}  // namespace headrace::service
