#include "headrace/service/simulation/cluster.h"

#include "headrace/base/log.h"

namespace headrace::service {
namespace {

using std::chrono::milliseconds;

constexpr Duration kTimeout = std::chrono::seconds(1);
constexpr Duration kStuckAfter = std::chrono::minutes(2);

}  // namespace

class SimulatedCluster::SimulatedNetwork final : public Network {
 public:
  SimulatedNetwork(SimulatedCluster& cluster, World::Process& process)
      : cluster_(cluster), process_(process) {}

  std::string DispatcherName() const override { return "the dispatcher"; }
  std::string HostId() const override { return "trainer"; }
  rpc::StreamPtr DialDispatcher(rpc::EventsPtr events) override {
    return cluster_.world_.Dial(process_, cluster_.dispatcher_process_, std::move(events));
  }
  Transport Choose(const v1::WorkerInfo&) const override { return Transport::kTcp; }
  rpc::StreamPtr DialWorker(const v1::WorkerInfo& worker, Transport,
                            rpc::EventsPtr events) override {
    return cluster_.world_.Dial(process_, cluster_.addresses_.at(worker.address()),
                                std::move(events));
  }

 private:
  SimulatedCluster& cluster_;
  World::Process& process_;
};

SimulatedCluster::SimulatedCluster(const Options& options, uint64_t seed, FakeHost host)
    : options_(options), host_(std::move(host)), world_(seed), disk_{.lies = options.disk_lies} {
  SetLogLevel(LogLevel::kNone);
  StartDispatcher();
  while (workers_.size() < options.workers) AddWorker();
}

void SimulatedCluster::StartDispatcher() {
  dispatcher_process_ = &world_.Spawn();
  dispatcher_ = std::make_unique<DispatcherService>(Dispatcher::Options{.worker_timeout = kTimeout},
                                                    *dispatcher_process_);
  EXPECT_EQ(
      dispatcher_->Start({.journal = options_.journal ? disk_.Open(*dispatcher_process_) : nullptr,
                          .compact_bytes = 500}),
      Status());
  dispatcher_process_->accept = dispatcher_->Acceptor();
}

World::Process& SimulatedCluster::AddWorker() {
  World::Process& process = world_.Spawn();
  process.tick_cost = std::chrono::microseconds(world_.random().Below(4) == 0 ? 600 : 10);
  const WorkerService::Options options{{.memory_bytes = options_.worker_memory,
                                        .cache_bytes = options_.worker_memory,
                                        .host = &host_}};
  WorkerService& service =
      *workers_.emplace_back(Worker{process, std::make_unique<WorkerService>(options, process)})
           .service;
  process.accept = service.Acceptor();
  WorkerRegistration::Options registration;
  registration.info.set_address(absl::StrCat("worker:", addresses_.size()));
  registration.dial = [this, &process](rpc::EventsPtr events) {
    return world_.Dial(process, dispatcher_process_, std::move(events));
  };
  addresses_[registration.info.address()] = &process;
  service.Start(std::move(registration));
  return process;
}

void SimulatedCluster::DrainAWorker() { workers_.front().service->Drain(); }

SimulatedCluster::Trainer& SimulatedCluster::AddTrainer(const v1::Job& job,
                                                        const ReadOptions& options) {
  World::Process& process = world_.Spawn();
  auto reader = Reader::Start({job, {Element(Blob())}}, options,
                              std::make_unique<SimulatedNetwork>(*this, process), process);
  return trainers_.emplace_back(
      Trainer{process, std::move(reader).value(), 1 + world_.random().Below(4)});
}

void SimulatedCluster::CauseAFault() {
  if (!peers_.empty()) return CauseAPeerFault();
  Random& random = world_.random();
  const auto any = [&](auto& list) {
    return std::next(list.begin(), static_cast<ptrdiff_t>(random.Below(list.size())));
  };
  const TimePoint later = world_.now() + milliseconds(random.Below(2500));
  const uint64_t kind = options_.dispatcher_faults_only ? 0 : random.Below(10);
  if (kind <= 1 && dispatcher_) {
    world_.Kill(*dispatcher_process_);
    dispatcher_ = nullptr;
    restart_at_ = later;
  } else if (kind == 2) {
    const auto worker = any(workers_);
    world_.Kill(worker->process);
    workers_.erase(worker);
    AddWorker();
  } else if (kind == 3) {
    DrainAWorker();
    AddWorker();
  } else if (kind == 4) {
    AddWorker();
  } else if (kind == 5) {
    any(workers_)->process.frozen_until = later;
  } else if (kind == 6) {
    (random.Below(2) == 0 ? any(trainers_)->process : *dispatcher_process_).frozen_until = later;
  } else if (kind >= 7) {
    world_.BreakALink(/*silently=*/kind == 7);
  }
}

bool SimulatedCluster::IsDone(Trainer& trainer) {
  return trainer.batches_left == 0 || trainer.reader->stats().epoch >= trainer.end_epoch;
}

Status SimulatedCluster::Step(Trainer& trainer) {
  if (IsDone(trainer) || world_.random().Below(trainer.slowness) != 0) return {};
  if (!trainer.pass) trainer.pass = trainer.reader->BeginPass();
  Batches& taken = trainer.taken[trainer.reader->stats().epoch];
  const StatusOr<std::optional<Output>> next = trainer.reader->Next(*trainer.pass, TimePoint());
  if (!next.ok()) return absl::IsDeadlineExceeded(next.status()) ? Status() : next.status();
  if (!next->has_value()) {
    trainer.pass = nullptr;
    return {};
  }
  taken.push_back((*next)->valid_rows == 0 ? Batch() : Integers((*next)->value));
  --trainer.batches_left;
  // Faults come with progress, so that they fall all over an epoch however long it takes.
  if (world_.random().Below(12) == 0 && faults_left > 0) {
    --faults_left;
    CauseAFault();
  }
  return {};
}

Status SimulatedCluster::RunUntil(const std::function<bool()>& done) {
  const TimePoint deadline = world_.now() + kStuckAfter;
  while (!done()) {
    if (world_.now() > deadline) {
      std::string waits;
      for (Trainer& trainer : trainers_) {
        if (!trainer.pass || IsDone(trainer)) continue;
        waits += "; " + Message(trainer.reader->Next(*trainer.pass, TimePoint()).status());
      }
      return Error(StatusCode::kDeadlineExceeded, "stuck", waits);
    }
    world_.Step();
    IntroducePeers();
    if (!dispatcher_ && world_.now() >= restart_at_) StartDispatcher();
    if (world_.random().Below(200) == 0 && faults_left > 0) {
      --faults_left;
      CauseAFault();
    }
    std::erase_if(workers_, [&](Worker& worker) {
      if (!worker.service->drained()) return false;
      worker.service->Stop();
      world_.Kill(worker.process);
      return true;
    });
    for (Trainer& trainer : trainers_) HR_RETURN_IF_ERROR(Step(trainer));
  }
  return {};
}

Status SimulatedCluster::Connect() {
  faults_left = 0;
  Status status;
  HR_RETURN_IF_ERROR(RunUntil([&] {
    return std::ranges::all_of(trainers_, [&](Trainer& trainer) {
      const Status connected = trainer.reader->Connect(options_.workers, TimePoint());
      if (absl::IsDeadlineExceeded(connected)) return false;
      status.Update(connected);
      return true;
    });
  }));
  return status;
}

Status SimulatedCluster::Train() {
  faults_left = std::exchange(options_.faults, options_.faults / 2);
  return RunUntil([&] { return std::ranges::all_of(trainers_, IsDone); });
}

Status SimulatedCluster::Close(Trainer& trainer) {
  trainer.batches_left = 0;
  trainer.reader->BeginClose();
  HR_RETURN_IF_ERROR(RunUntil([&] { return !trainer.reader->IsLeaving(); }));
  trainer.reader->Close();
  return {};
}

}  // namespace headrace::service
