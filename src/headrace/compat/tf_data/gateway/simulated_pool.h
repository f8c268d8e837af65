// A real dispatcher and workers for stock clients, in a simulated world. For tests.
#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <list>

#include "headrace/base/log.h"
#include "headrace/compat/tf_data/gateway/adapters.h"
#include "headrace/compat/tf_data/gateway/wire.h"
#include "headrace/proto/status.pb.h"
#include "headrace/rpc/simulated_world.h"
#include "headrace/service/dispatcher/dispatcher_service.h"
#include "headrace/service/worker/worker_service.h"

namespace headrace::compat::tf_data {

// A call whose response takes a while, and is lost if its connection breaks.
class SimulatedCall final : public rpc::UnaryCall {
 public:
  SimulatedCall(rpc::World& world, std::string method, const google::protobuf::MessageLite& request,
                std::string connection)
      : UnaryCall(std::move(method), rpc::PayloadOf(request.SerializeAsString()),
                  /*has_token=*/false),
        world_(world),
        connection_(std::move(connection)) {}

  std::string host() const override { return "trainer"; }
  std::string connection() const override { return connection_; }
  void Answer(rpc::Payload response) override { End(rpc::Joined(response)); }
  void Fail(const Status& status, const rpc::Trailers&) override { End(status); }

  // The server hears of it at best if it has not answered yet.
  void Cut() {
    if (!answered() && world_.random().Below(2) == 0) cancellation_.Cancel(rpc::CallerGone());
    End(Unavailable("connection reset"));
    is_cut_ = true;
  }

  bool answered() const { return response_.has_value(); }
  bool arrived() const { return answered() && due_ <= world_.now(); }
  const StatusOr<std::string>& response() const { return *response_; }

 private:
  void End(StatusOr<std::string> response) {
    if (is_cut_) return;
    response_ = std::move(response);
    due_ = world_.now() + std::chrono::microseconds(world_.random().Below(20'000));
  }

  rpc::World& world_;
  std::string connection_;
  std::optional<StatusOr<std::string>> response_;
  TimePoint due_;
  bool is_cut_ = false;
};

using SimulatedCallPtr = std::shared_ptr<SimulatedCall>;
// The dispatcher's address is empty.
using Caller = std::function<SimulatedCallPtr(const std::string& address, const std::string& method,
                                              const google::protobuf::MessageLite& request)>;

// The element of a response to GetElement, whose content comes last. None for a skip or an end.
inline std::optional<int64_t> NumberIn(const std::string& response) {
  int64_t number = 0;
  if (response.size() < sizeof number) return std::nullopt;
  std::memcpy(&number, response.data() + response.size() - sizeof number, sizeof number);
  return number;
}

// It has the dataset "numbers", of which lane n gives n, n + kLanes and so on.
class SimulatedPool {
 public:
  static constexpr int64_t kLanes = 4;
  static constexpr int64_t kEndless = 1 << 30;

  SimulatedPool(uint64_t seed, int64_t length) : world_(seed) {
    SetLogLevel(LogLevel::kNone);
    StartDispatcher();
    gateway::AdapterMessage message;
    message.mutable_publish()->set_name("numbers");
    v1::Pipeline& pipeline = *message.mutable_publish()->mutable_job()->mutable_pipeline();
    pipeline.mutable_source()->mutable_range()->set_step(1);
    pipeline.mutable_source()->set_length(length);
    if (length == kEndless) pipeline.add_stages()->mutable_repeat();
    dispatcher_->gateway->OnPacket(service::LinkId::kNone, service::WorkerId::kNone,
                                   ToPacket(message));
    AddWorker();
  }

  TimePoint now() const { return world_.now(); }
  uint64_t Below(uint64_t bound) { return world_.random().Below(bound); }
  size_t workers() const { return std::ranges::count(workers_, false, &Worker::draining); }
  bool has_dispatcher() const { return dispatcher_.has_value(); }

  v1::PoolStatus Describe() const {
    v1::PoolStatus status;
    dispatcher_->gateway->Describe(status);
    return status;
  }

  // The most that any iteration has had.
  int lanes() const { return lanes_; }

  void Step() {
    world_.Step();
    const auto has_arrived = [](const SimulatedCallPtr& call) { return call->arrived(); };
    if (dispatcher_) std::erase_if(dispatcher_->calls, has_arrived);
    for (Worker& worker : workers_) std::erase_if(worker.calls, has_arrived);
    const auto drained = std::ranges::find_if(
        workers_, [](const Worker& worker) { return worker.service.drained(); });
    if (drained != workers_.end()) End(drained);
    for (; records_seen_ < disk_.synced.size(); ++records_seen_) {
      gateway::Record record;
      record.ParseFromString(disk_.synced[records_seen_]);
      lanes_ = std::max(lanes_, record.iteration().lanes_size());
    }
  }

  void StartDispatcher() {
    dispatcher_.emplace(world_.Spawn(), disk_);
    EXPECT_EQ(dispatcher_->service.Start({}, dispatcher_->gateway.get()), Status());
    dispatcher_->process.accept = dispatcher_->service.Acceptor();
    records_seen_ = 0;
  }

  void KillDispatcher() {
    world_.Kill(dispatcher_->process);
    const std::vector<SimulatedCallPtr> calls = dispatcher_->calls;
    for (const SimulatedCallPtr& call : calls) call->Cut();
    dispatcher_.reset();
  }

  void AddWorker() {
    Worker& worker = workers_.emplace_back(world_.Spawn(), absl::StrCat("worker:", ++started_));
    service::WorkerRegistration::Options registration;
    registration.info.set_address(worker.address);
    registration.info.set_admits_tokenless(true);
    registration.dial = [this, &worker](rpc::EventsPtr events) {
      return world_.Dial(worker.process, dispatcher_ ? &dispatcher_->process : nullptr,
                         std::move(events));
    };
    worker.service.Start(std::move(registration));
  }

  void DrainAWorker() {
    const auto worker = AnyWorker();
    worker->draining = true;
    worker->service.Drain();
  }

  void KillAWorker() {
    const auto worker = AnyWorker();
    CutCalls(*worker);
    End(worker);
  }

  // Between a worker and the dispatcher.
  void BreakALink() { world_.BreakALink(/*silently=*/false); }

  // Between a worker and its clients, which connect again.
  void BreakConnections() {
    Worker& worker = *AnyWorker();
    CutCalls(worker);
    ++worker.connection;
  }

  Caller caller() { return std::bind_front(&SimulatedPool::Call, this); }

  // Gives the id of a new client of the job.
  int64_t Join(stock_data::JobRequest job) {
    job.set_dataset("numbers");
    job.set_name("job");
    stock_data::IterationRequest iteration;
    iteration.set_job(AwaitNumber("GetOrCreateJob", job));
    return AwaitNumber("GetOrCreateIteration", iteration);
  }

 private:
  static rpc::Trust Anyone() { return rpc::Trust::Parse({"127.0.0.1"}).value(); }

  struct Dispatcher {
    Dispatcher(rpc::World::Process& process_in, rpc::Disk& disk)
        : process(process_in),
          gateway(MakeDispatcherAdapter(
              {.lanes = kLanes},
              {.trust = Anyone(), .open_journal = [&] { return disk.Open(process_in); }},
              process)) {}

    rpc::World::Process& process;
    std::unique_ptr<service::DispatcherAdapter> gateway;
    service::DispatcherService service{{}, process};
    std::vector<SimulatedCallPtr> calls;  // Under way.
  };

  struct Worker {
    Worker(rpc::World::Process& process_in, std::string address_in)
        : process(process_in), address(std::move(address_in)) {}

    rpc::World::Process& process;
    std::string address;
    std::unique_ptr<service::WorkerAdapter> handler = MakeWorkerAdapter(Anyone(), size_t{1} << 30);
    service::WorkerService service{{.adapter = handler.get()}, process};
    std::vector<SimulatedCallPtr> calls;  // Under way.
    int connection = 0;
    bool draining = false;
  };

  SimulatedCallPtr Call(const std::string& address, const std::string& method,
                        const google::protobuf::MessageLite& request) {
    const auto worker = std::ranges::find(workers_, address, &Worker::address);
    auto call = std::make_shared<SimulatedCall>(
        world_,
        address.empty() ? std::string(kDispatcherPrefix) + method : std::string(kGetElement),
        request, absl::StrCat(worker == workers_.end() ? 0 : worker->connection));
    if (address.empty() && dispatcher_) {
      dispatcher_->gateway->stock_service().service->OnCall(dispatcher_->calls.emplace_back(call));
    } else if (worker != workers_.end()) {
      worker->handler->stock_service().service->OnCall(worker->calls.emplace_back(call));
    } else {
      call->Fail(Unavailable("connection refused"), {});
    }
    return call;
  }

  int64_t AwaitNumber(const std::string& method, const google::protobuf::MessageLite& request) {
    const SimulatedCallPtr call = Call("", method, request);
    while (!call->arrived()) Step();
    stock_data::Number number;
    number.ParseFromString(call->response().value());
    return number.value();
  }

  std::list<Worker>::iterator AnyWorker() {
    while (true) {
      const auto any = std::next(workers_.begin(), static_cast<ptrdiff_t>(Below(workers_.size())));
      if (!any->draining) return any;
    }
  }

  void CutCalls(Worker& worker) {
    for (const SimulatedCallPtr& call : worker.calls) {
      if (!call->answered() || (!call->arrived() && Below(2) == 0)) call->Cut();
    }
  }

  void End(std::list<Worker>::iterator worker) {
    world_.Kill(worker->process);
    for (const SimulatedCallPtr& call : worker->calls) {
      if (!call->answered()) call->Cut();
    }
    workers_.erase(worker);
  }

  rpc::World world_;
  rpc::Disk disk_;
  std::optional<Dispatcher> dispatcher_;
  std::list<Worker> workers_;
  int started_ = 0;
  size_t records_seen_ = 0;
  int lanes_ = 0;
};

}  // namespace headrace::compat::tf_data
