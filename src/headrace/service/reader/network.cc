#include "headrace/service/reader/network.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <vector>

#include "absl/strings/ascii.h"
#include "headrace/base/buffer_pool.h"
#include "headrace/service/dispatcher_link.h"
#include "headrace/service/packet.h"
#include "headrace/service/transport/local_socket.h"
#include "headrace/service/transport/shared_memory.h"

namespace headrace::service {
namespace {

class Remote final : public Network {
 public:
  Remote(const Locator& dispatcher, const rpc::Credentials& credentials, bool forces_tcp)
      : dispatcher_(dispatcher), credentials_(credentials), forces_tcp_(forces_tcp) {}

  // Up to 4 receiving threads, since each handles only a few gigabytes a second, and less with TLS.
  Status Start() {
    loops_.resize(std::clamp(AvailableCpus() / 4, 1, 4));
    for (auto& loop : loops_) {
      HR_ASSIGN_OR_RETURN(loop, rpc::TcpLoop::Make());
    }
    return {};
  }

  std::string DispatcherName() const override {
    return "the dispatcher at " + dispatcher_.ToString();
  }
  std::string HostId() const override { return host_id_; }

  rpc::StreamPtr DialDispatcher(rpc::EventsPtr events) override {
    return service::DialDispatcher(*loops_.back(), dispatcher_, credentials_)(std::move(events));
  }

  Transport Choose(const v1::WorkerInfo& worker) const override {
    const bool local = worker.host_id() == host_id_ && !worker.local_socket().empty();
    return local && !forces_tcp_ ? Transport::kSharedMemory : Transport::kTcp;
  }

  rpc::StreamPtr DialWorker(const v1::WorkerInfo& worker, Transport transport,
                            rpc::EventsPtr events) override {
    if (transport == Transport::kSharedMemory) {
      return DialSharedMemory(worker.local_socket(), credentials_.token, std::move(events));
    }
    const StatusOr<Address> address = Address::Parse(worker.address());
    if (!address.ok()) return rpc::FailDial(*events, Unavailable(address.status().message()));
    rpc::TcpLoop::Service service = TcpService(credentials_, kWorkerMethod);
    service.allocator = &memory_;
    return loops_[dials_++ % loops_.size()]->Dial(*address, service, std::move(events));
  }

 private:
  Locator dispatcher_;
  rpc::Credentials credentials_;
  bool forces_tcp_;
  std::string host_id_ = LocalHostId();
  BufferPool memory_;
  std::vector<std::unique_ptr<rpc::TcpLoop>> loops_;
  std::atomic<size_t> dials_ = 0;
};

}  // namespace

StatusOr<std::unique_ptr<Network>> RemoteNetwork(const Locator& dispatcher,
                                                 const rpc::Credentials& credentials) {
  const char* variable = std::getenv("HEADRACE_TRANSPORT");
  const std::string transport = absl::AsciiStrToLower(variable ? variable : "");
  if (transport == "grpc") {
    return InvalidArgument(
        "HEADRACE_TRANSPORT cannot be grpc, as gRPC serves only stock clients; unset it, or set it "
        "to tcp. A proxy between trainers and servers must pass plain TCP");
  }
  if (!transport.empty() && transport != "auto" && transport != "tcp") {
    return InvalidArgument("HEADRACE_TRANSPORT must be auto or tcp, not '", transport, "'");
  }
  auto network = std::make_unique<Remote>(dispatcher, credentials, transport == "tcp");
  HR_RETURN_IF_ERROR(network->Start());
  return network;
}

}  // namespace headrace::service
