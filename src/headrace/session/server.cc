#include "headrace/session/server.h"

#include <algorithm>
#include <future>
#include <set>

#include "headrace/base/buffer_pool.h"
#include "headrace/base/random.h"
#include "headrace/ops/tensor_proto.h"
#include "headrace/rpc/dialer.h"
#include "headrace/rpc/stream_calls.h"
#include "headrace/rpc/unary.h"
#include "headrace/session/master/master.h"
#include "headrace/session/server_call.h"
#include "headrace/session/wire.h"
#include "headrace/session/worker/worker.h"

namespace headrace::session {
namespace {

constexpr std::chrono::seconds kSweepInterval(10);
// How long a server that stops waits for other tasks to drop its sessions.
constexpr std::chrono::seconds kStopTime(1);

class GraphServer final : public Server {
 public:
  explicit GraphServer(Options options)
      : options_(std::move(options)),
        pool_("headrace-graph", options_.threads > 0 ? options_.threads : AvailableCpus()),
        context_{options_,
                 {options_.task.job, options_.replica, options_.task.index, "CPU", 0},
                 Entropy() | 1,  // To TensorFlow, zero means none.
                 pool_,
                 timers_,
                 memory_,
                 rpc::DirectChannel(gate_),
                 std::bind_front(&GraphServer::Dial, this)} {}

  ~GraphServer() override {
    const auto told = std::make_shared<std::promise<void>>();
    master_.Stop(Stopping(), [told] { told->set_value(); });
    told->get_future().wait_for(kStopTime);
    gate_->Close();
    // A call that was just coming in may have added to the worker's tables.
    do {
      worker_.Stop(Stopping());
    } while (is_open_ && !gate_->AwaitEmpty(std::chrono::milliseconds(50)));
    timers_.Stop();
    dialer_.reset();
    loop_ = nullptr;
    if (grpc_) grpc_->HangUp();
    grpc_ = nullptr;
  }

  Status Listen(Access access) {
    HR_ASSIGN_OR_RETURN(loop_, rpc::TcpLoop::Make());
    rpc::TcpLoop::Service service = StreamService(access.credentials, memory_);
    dialer_.emplace(*loop_, service);
    service.other_methods = {
        {rpc::kAdminMethod, std::move(access.admin)},
        {rpc::ForwardedMethod(service.method), rpc::ServeForwardedCalls(*gate_, access.trust)}};
    grpc_ = rpc::UnaryServer::Start({.service = gate_.get(),
                                     .trust = std::move(access.trust),
                                     .request_bytes_max = ops::kMessageBytesMax},
                                    access.credentials.tls);
    HR_ASSIGN_OR_RETURN(address_,
                        loop_->Listen(access.listen, service, rpc::ServeCalls(*gate_),
                                      std::bind_front(&rpc::UnaryServer::Adopt, grpc_.get())));
    options_.cluster.FillPort(options_.task, address_.port);
    for (const TaskName& task : options_.cluster.Tasks())
      listed_.insert(options_.cluster.AddressOf(task)->ToString());
    return {};
  }

  void Open() {
    std::vector<Handler> handlers = master_.Handlers();
    std::ranges::move(worker_.Handlers(), std::back_inserter(handlers));
    gate_->Open(pool_, handlers);
    is_open_ = true;
    Sweep();
  }

  Address address() const override { return address_; }
  std::string device() const override { return context_.device.ToString(); }
  void AbortSteps(const Status& reason, const DeviceName& lost) override {
    master_.FailSessions(reason, lost);
    gate_->CancelCalls(reason);
  }
  const rpc::ChannelPtr& channel() const { return context_.own_worker; }

 private:
  rpc::ChannelPtr Dial(const Address& address, bool with_token) {
    return dialer_->Open(address, with_token || listed_.contains(address.ToString()));
  }

  void Sweep() {
    master_.Sweep();
    worker_.Sweep();
    const Duration timeout = options_.session_timeout;
    timers_.After(
        timeout == Duration() ? kSweepInterval : std::min<Duration>(kSweepInterval, timeout / 4),
        [this] { Sweep(); });
  }

  Options options_;  // These four do not change once the gate is open.
  Address address_;
  std::set<std::string> listed_;
  bool is_open_ = false;
  BufferPool memory_;
  TimerQueue timers_;
  ThreadPool pool_;
  const std::shared_ptr<CallGate> gate_ = std::make_shared<CallGate>();
  const ServerContext context_;
  Worker worker_{context_};
  Master master_{context_};
  std::unique_ptr<rpc::UnaryServer> grpc_;
  std::unique_ptr<rpc::TcpLoop> loop_;
  std::optional<rpc::Dialer> dialer_;
};

}  // namespace

StatusOr<std::unique_ptr<Server>> Server::Start(Options options, Access access) {
  HR_RETURN_IF_ERROR(CheckJobName(options.task.job));
  auto server = std::make_unique<GraphServer>(std::move(options));
  HR_RETURN_IF_ERROR(server->Listen(std::move(access)));
  server->Open();
  return server;
}

StatusOr<Target> Server::InProcess(Options options) {
  HR_RETURN_IF_ERROR(CheckJobName(options.task.job));
  if (!options.cluster.jobs().empty())
    return InvalidArgument("a server that has no address cannot be in a cluster");
  const auto server = std::make_shared<GraphServer>(std::move(options));
  server->Open();
  return Target{"", rpc::ChannelPtr(server, server->channel().get())};
}

}  // namespace headrace::session
