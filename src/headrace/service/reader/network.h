// How a reader reaches its dispatcher and workers.
#pragma once

#include <memory>
#include <string>

#include "headrace/cluster/locator.h"
#include "headrace/proto/data.pb.h"
#include "headrace/rpc/credentials.h"
#include "headrace/rpc/stream.h"

namespace headrace::service {

enum class Transport { kDirect, kSharedMemory, kTcp };

// Thread-safe, since a reader and its probes dial from their own threads.
class Network {
 public:
  virtual ~Network() = default;

  // For messages, for example "the dispatcher at 10.0.0.1:5050".
  virtual std::string DispatcherName() const = 0;
  // See WorkerInfo.host_id.
  virtual std::string HostId() const = 0;
  virtual rpc::StreamPtr DialDispatcher(rpc::EventsPtr events) = 0;
  // The fastest transport that should reach the worker.
  virtual Transport Choose(const v1::WorkerInfo& worker) const = 0;
  virtual rpc::StreamPtr DialWorker(const v1::WorkerInfo& worker, Transport transport,
                                    rpc::EventsPtr events) = 0;
  // For a worker in this process: a function that runs its next task on the calling thread, or
  // returns false if there is none. The function may outlive the network.
  virtual std::function<bool()> TaskRunner() { return nullptr; }
  // For workers in this process that serve peers: see PeerTransport::OpenPort. Thread-safe.
  virtual StatusOr<uint16_t> OpenPeerPort(const std::string& /*ip*/) {
    return Error(StatusCode::kFailedPrecondition, "these workers serve no peers");
  }
};

// A network of servers in other processes. HEADRACE_TRANSPORT=tcp turns shared memory off.
StatusOr<std::unique_ptr<Network>> RemoteNetwork(const Locator& dispatcher,
                                                 const rpc::Credentials& credentials);

}  // namespace headrace::service
