#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "headrace/base/buffer_pool.h"
#include "headrace/rpc/tcp.h"
#include "headrace/service/peer_loader.h"
#include "headrace/service/transport/local_socket.h"

namespace headrace::service {

// The streams between a loader's workers and its peers, in both directions: shared memory on this
// host, and TCP between hosts. Nothing of TCP exists until it is needed. Thread-safe. All streams
// must be closed before it is destroyed.
class PeerTransport {
 public:
  explicit PeerTransport(std::string token) : token_(std::move(token)) {}

  // Offers a worker to this host. Call it for all workers before OpenPort.
  Status Offer(WorkerId worker, const rpc::Accept& accept);
  // Offers them to other hosts too, with the environment's TLS settings. Returns the port.
  StatusOr<uint16_t> OpenPort(const std::string& ip);

  // For a peer's worker, which has a token.
  rpc::StreamPtr Dial(const v1::WorkerInfo& worker, rpc::EventsPtr events);

 private:
  Status StartTcpLocked();

  const std::string token_;
  BufferPool memory_;
  std::mutex mutex_;  // Guards all below.
  std::vector<std::unique_ptr<LocalListener>> listeners_;
  std::map<std::string, rpc::Accept> methods_;  // One for each worker, so that they share a port.
  rpc::Credentials credentials_;
  std::unique_ptr<rpc::TcpLoop> tcp_;
};

}  // namespace headrace::service
