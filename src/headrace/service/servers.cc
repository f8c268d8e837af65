#include "headrace/service/servers.h"

#include <optional>

#include "headrace/base/log.h"
#include "headrace/proto/status.pb.h"
#include "headrace/rpc/socket.h"
#include "headrace/service/dispatcher/dispatcher_service.h"
#include "headrace/service/dispatcher_link.h"
#include "headrace/service/transport/local_socket.h"
#include "headrace/service/transport/shared_memory.h"
#include "headrace/service/worker/worker_service.h"

namespace headrace::service {
namespace {

// The largest message is a consumer's Leave, which lists its lanes. An adapter's limit is added.
constexpr size_t kDispatcherFrameBytesMax = 64 << 20;

constexpr size_t kStockRequestBytesMin = 4 << 20;

// A listening port for Headrace's streams. It also starts gRPC if an adapter takes calls.
class Port {
 public:
  StatusOr<Address> Open(const Address& address, rpc::TcpLoop::Service service, rpc::Accept accept,
                         const rpc::Accept& admin, rpc::StockService stock) {
    rpc::TcpLoop::Divert divert;
    if (stock.service) {
      stock.request_bytes_max = std::max(stock.request_bytes_max, kStockRequestBytesMin);
      stock.pings_callers = true;
      grpc_ = rpc::UnaryServer::Start(std::move(stock), service.credentials.tls);
      divert = std::bind_front(&rpc::UnaryServer::Adopt, grpc_.get());
    }
    service.other_methods[rpc::kAdminMethod] = admin;
    HR_ASSIGN_OR_RETURN(loop_, rpc::TcpLoop::Make());
    return loop_->Listen(address, std::move(service), std::move(accept), std::move(divert));
  }

  bool answering() const { return grpc_ && grpc_->answering(); }

  void Close() {
    loop_ = nullptr;
    grpc_ = nullptr;
  }

 private:
  std::unique_ptr<rpc::UnaryServer> grpc_;
  std::unique_ptr<rpc::TcpLoop> loop_;
};

class DispatcherServer final : public Server {
 public:
  Status Start(const DispatcherOptions& options) {
    Durability durability{.on_failure = options.on_failure};
    if (!options.state_dir.empty()) {
      HR_ASSIGN_OR_RETURN(durability.journal,
                          OpenJournal(options.state_dir, "dispatcher", kDispatcherJournalVersion));
    }
    service_.emplace(
        Dispatcher::Options{options.worker_timeout, options.job_timeout, options.mode});
    HR_RETURN_IF_ERROR(service_->Start(std::move(durability), options.adapter));
    const auto stock = options.adapter ? options.adapter->stock_service() : rpc::StockService();
    rpc::TcpLoop::Service streams = TcpService(options.credentials, kDispatcherMethod);
    streams.frame_bytes_max = kDispatcherFrameBytesMax + stock.request_bytes_max;
    HR_ASSIGN_OR_RETURN(address_, port_.Open(options.listen, std::move(streams),
                                             service_->Acceptor(), options.admin, stock));
    return {};
  }

  Address address() const override { return address_; }
  void Describe(v1::ServerStatus& status) override {
    if (!service_->Describe(*status.mutable_pool())) status.set_not_ready("it is stopping");
  }
  void ShutDownPool() override {
    service_->Close(Error(kPoolShutDown, "the pool has been shut down"));
  }
  void Stop() override {
    service_->Stop();
    port_.Close();
  }

 private:
  Address address_;
  Port port_;
  std::optional<DispatcherService> service_;
};

class WorkerServer final : public Server {
 public:
  explicit WorkerServer(const WorkerOptions& options)
      : service_({{options.threads, options.memory_bytes, options.cache_bytes, nullptr,
                   options.launcher, options.importer, options.disk_cache},
                  options.on_stuck,
                  options.adapter}) {}

  Status Start(const WorkerOptions& options) {
    const auto stock = options.adapter ? options.adapter->stock_service() : rpc::StockService();
    HR_ASSIGN_OR_RETURN(address_,
                        port_.Open(options.listen, TcpService(options.credentials, kWorkerMethod),
                                   service_.Acceptor(), options.admin, stock));
    HR_ASSIGN_OR_RETURN(dispatcher_loop_, rpc::TcpLoop::Make());
    WorkerRegistration::Options registration{.dispatcher = options.dispatcher.ToString(),
                                             .on_refused = options.on_refused};
    registration.dial = DialDispatcher(*dispatcher_loop_, options.dispatcher, options.credentials);
    registration.info.set_address(rpc::Advertised(options.advertise, address_).ToString());
    registration.info.set_admits_tokenless(!stock.trust.empty());
    registration.info.set_host_id(LocalHostId());
    registration.info.mutable_tags()->Assign(options.tags.begin(), options.tags.end());
    if (auto local = ListenSharedMemory(options.credentials.token, service_.Acceptor());
        local.ok()) {
      local_ = *std::move(local);
      registration.info.set_local_socket(local_->name());
    } else {
      Log(LogLevel::kWarning, "offering no shared memory: " + Message(local.status()));
    }
    service_.Start(std::move(registration));
    return {};
  }

  Address address() const override { return address_; }
  void Describe(v1::ServerStatus& status) override { service_.Describe(status); }
  void Drain() override { service_.Drain(); }
  bool drained() const override { return service_.drained() && !port_.answering(); }
  void Stop() override {
    service_.Stop();
    local_ = nullptr;
    port_.Close();
  }

 private:
  Address address_;
  // A separate thread, so that heartbeats do not wait while the port's thread encrypts batches.
  std::unique_ptr<rpc::TcpLoop> dispatcher_loop_;
  Port port_;
  std::unique_ptr<LocalListener> local_;
  WorkerService service_;
};

}  // namespace

StatusOr<std::unique_ptr<Server>> StartDispatcher(const DispatcherOptions& options) {
  auto server = std::make_unique<DispatcherServer>();
  HR_RETURN_IF_ERROR(server->Start(options));
  return server;
}

StatusOr<std::unique_ptr<Server>> StartWorker(const WorkerOptions& options) {
  auto server = std::make_unique<WorkerServer>(options);
  HR_RETURN_IF_ERROR(server->Start(options));
  return server;
}

}  // namespace headrace::service
