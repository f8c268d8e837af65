#include "headrace/service/peer_transport.h"

#include "headrace/service/dispatcher_link.h"
#include "headrace/service/transport/shared_memory.h"

namespace headrace::service {
namespace {

std::string PeerMethodOf(WorkerId worker) {
  return absl::StrCat(kWorkerMethod, "/", static_cast<uint64_t>(worker));
}

}  // namespace

Status PeerTransport::Offer(WorkerId worker, const rpc::Accept& accept) {
  std::lock_guard lock(mutex_);
  methods_[PeerMethodOf(worker)] = accept;
  HR_ASSIGN_OR_RETURN(auto listener,
                      ListenSharedMemory(rpc::Token(token_), accept, PeerSocketName(worker)));
  listeners_.push_back(std::move(listener));
  return {};
}

Status PeerTransport::StartTcpLocked() {
  if (tcp_) return {};
  HR_ASSIGN_OR_RETURN(credentials_, rpc::CredentialsFor(token_));
  HR_ASSIGN_OR_RETURN(tcp_, rpc::TcpLoop::Make());
  return {};
}

StatusOr<uint16_t> PeerTransport::OpenPort(const std::string& ip) {
  std::lock_guard lock(mutex_);
  HR_RETURN_IF_ERROR(StartTcpLocked());
  rpc::TcpLoop::Service service = TcpService(credentials_, kWorkerMethod);
  service.other_methods = methods_;
  HR_ASSIGN_OR_RETURN(const Address address,
                      tcp_->Listen({ip, 0}, std::move(service), nullptr, nullptr));
  return address.port;
}

rpc::StreamPtr PeerTransport::Dial(const v1::WorkerInfo& worker, rpc::EventsPtr events) {
  const rpc::Token token(worker.token());
  if (!worker.local_socket().empty()) {
    return DialSharedMemory(worker.local_socket(), token, std::move(events));
  }
  std::lock_guard lock(mutex_);
  const StatusOr<Address> address = Address::Parse(worker.address());
  const Status status = address.ok() ? StartTcpLocked() : address.status();
  if (!status.ok()) return rpc::FailDial(*events, status);
  rpc::TcpLoop::Service service = TcpService(credentials_, PeerMethodOf(WorkerId{worker.id()}));
  service.credentials.token = token;
  service.allocator = &memory_;
  return tcp_->Dial(*address, service, std::move(events));
}

}  // namespace headrace::service
