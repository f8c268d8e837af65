#include "headrace/service/in_process.h"

#include <future>
#include <map>

#include "headrace/base/log.h"
#include "headrace/proto/status.pb.h"
#include "headrace/rpc/stream.h"
#include "headrace/service/dispatcher/dispatcher_service.h"
#include "headrace/service/peer_transport.h"
#include "headrace/service/worker/worker_service.h"

namespace headrace::service {
namespace {

// In-process workers fall silent only when the whole process does, as under a debugger.
constexpr Duration kWorkerTimeout = std::chrono::hours(24 * 30);

// A thread that is still computing or reading after this may never return, and is detached.
constexpr Duration kStopTime = std::chrono::milliseconds(500);

using Workers = std::map<std::string, std::shared_ptr<WorkerService>>;  // By address.

class InProcess final : public Network {
 public:
  explicit InProcess(InProcessOptions options)
      : options_(std::move(options)),
        dispatcher_({.worker_timeout = options_.launcher ? kDefaultWorkerTimeout : kWorkerTimeout,
                     .counts_threads = !options_.launcher && options_.workers == 1}) {
    dispatcher_.Start({}).IgnoreError();
    if (options_.offer) peers_.emplace(options_.offer->token);
    for (int i = 0; i < options_.workers; ++i) {
      WorkerRegistration::Options registration{.dial = rpc::DialDirect(dispatcher_.Acceptor())};
      registration.info.set_address(absl::StrCat(options_.launcher ? "local:" : "in-process:", i));
      auto worker = std::make_shared<WorkerService>(
          WorkerService::Options{{.threads = options_.threads,
                                  .memory_bytes = options_.memory_bytes / options_.workers,
                                  .cache_bytes = 0,
                                  .host = options_.host.get(),
                                  .launcher = options_.launcher.get(),
                                  .disk_cache = options_.disk_cache}});
      if (peers_) {
        const WorkerId id = options_.offer->Worker(i);
        registration.info.set_id(static_cast<uint64_t>(id));
        if (const Status status = peers_->Offer(id, worker->GuestAcceptor()); !status.ok()) {
          Log(LogLevel::kWarning, "other ranks cannot use this one's workers: " + Message(status));
        }
      }
      worker->Start(registration);
      workers_[registration.info.address()] = std::move(worker);
    }
    // Wait until all have joined, or a job's pinned processes would all start on the first worker.
    for (const auto& [address, worker] : workers_) {
      for (v1::ServerStatus status; options_.workers > 1 && !status.worker().joined();) {
        worker->Describe(status);
      }
    }
  }

  ~InProcess() override {
    for (const auto& [address, worker] : workers_) worker->Stop();
    peers_.reset();
    std::promise<void> stopped;
    const std::future<void> over = stopped.get_future();
    std::thread joiner([workers = std::move(workers_), host = options_.host,
                        stopped = std::move(stopped)]() mutable {
      workers.clear();
      host = nullptr;
      stopped.set_value();
    });
    if (options_.launcher) options_.launcher->AwaitEnd(kProcessEndTime);
    over.wait_for(kStopTime) == std::future_status::ready ? joiner.join() : joiner.detach();
  }

  std::string DispatcherName() const override { return "this process's dispatcher"; }
  std::string HostId() const override { return ""; }
  rpc::StreamPtr DialDispatcher(rpc::EventsPtr events) override {
    return rpc::DialDirect(dispatcher_.Acceptor())(std::move(events));
  }
  Transport Choose(const v1::WorkerInfo& info) const override {
    if (info.token().empty()) return Transport::kDirect;
    return info.local_socket().empty() ? Transport::kTcp : Transport::kSharedMemory;
  }
  rpc::StreamPtr DialWorker(const v1::WorkerInfo& info, Transport, rpc::EventsPtr events) override {
    if (!info.token().empty()) return peers_->Dial(info, std::move(events));
    return rpc::DialDirect(workers_.at(info.address())->Acceptor())(std::move(events));
  }
  std::function<bool()> TaskRunner() override {
    return [weak = std::weak_ptr(workers_.begin()->second), host = options_.host] {
      const std::shared_ptr<WorkerService> worker = weak.lock();
      return host && worker && worker->host_tasks().RunQueuedTask();
    };
  }
  StatusOr<uint16_t> OpenPeerPort(const std::string& ip) override {
    return peers_ ? peers_->OpenPort(ip) : Network::OpenPeerPort(ip);
  }

 private:
  InProcessOptions options_;
  DispatcherService dispatcher_;
  Workers workers_;
  std::optional<PeerTransport> peers_;
};

}  // namespace

std::unique_ptr<Network> InProcessNetwork(InProcessOptions options) {
  return std::make_unique<InProcess>(std::move(options));
}

}  // namespace headrace::service
