#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "headrace/service/adapter.h"
#include "headrace/service/worker/served_job.h"
#include "headrace/service/worker/worker_registration.h"

namespace headrace::v1 {
class ServerStatus;
}  // namespace headrace::v1

namespace headrace::service {

// A worker: loads the jobs that readers send, and computes the batches that they name. A job is
// freed when its last reader leaves, or 30 s later with share=True.
class WorkerService final : private EventLoop::Handler {
 public:
  struct Options {
    WorkerContext::Options context;
    // Called, on the loop, while a thread is stuck in work that nobody waits for any longer.
    std::function<void()> on_stuck;
    WorkerAdapter* adapter = nullptr;  // Borrowed. May be null.
  };

  explicit WorkerService(const Options& options, Environment& environment = Environment::Real())
      : options_(options), worker_(options.context, environment) {
    if (options_.adapter) options_.adapter->Start(worker_);
  }
  // Stops, and waits for the samples that are being computed.
  ~WorkerService() override { Stop(); }

  rpc::Accept Acceptor() { return worker_.loop.Acceptor(); }
  // For guests, which cannot load a job. One is served while another reader has its job loaded.
  rpc::Accept GuestAcceptor();
  // Dismisses all present and later readers of other ranks. They get no batch that is finished
  // after this returns. Never call it from the loop.
  void RefusePeers(const Status& reason);
  // Joins a pool and starts serving. Fills in the abilities, and the id unless there is one. A
  // job's process has no pool.
  void Start(std::optional<WorkerRegistration::Options> registration);
  // For a worker with a host: the tasks that the owner's thread must run.
  ThreadPool& host_tasks() { return *worker_.host_tasks; }
  // Leaves the pool, and keeps serving until the readers have moved their work elsewhere.
  void Drain();
  bool drained() const { return drained_; }
  // See Server::Describe. Called after a Start with a registration.
  void Describe(v1::ServerStatus& status);
  // Closes every stream and cancels all work, without waiting for it.
  void Stop();

 private:
  struct Job {
    std::shared_ptr<ServedJob> served;
    TimePoint free_at;  // If it has no readers.
    std::optional<TimePoint> ready_at;
  };

  struct Reader {
    v1::Open open;
    Job* job = nullptr;  // Null for a guest whose job is not loaded yet, and once dismissed.
    TimePoint next_heartbeat;
    TimePoint last_heard;
    bool is_dismissed = false;
  };

  void OnPacket(LinkId link, Packet packet) override;
  void OnClosed(LinkId link, const Status& reason) override;
  void OnTick(TimePoint now) override;

  Status Handle(LinkId link, Packet packet);
  void Open(LinkId link, const v1::Open& open);
  void Report(TimePoint now);
  void OnDispatcher(Packet packet);
  void CheckDrained();
  void CloseReader(LinkId link, const Status& reason);
  void Dismiss(LinkId link, const Status& reason);
  void MaintainReaders(TimePoint now);
  // Gives guests the jobs that have become ready, and dismisses those whose job has no other
  // reader.
  void MaintainGuests();
  // Keeps Open.ranks up to date, for the jobs of ranks that use each other's workers.
  void CountRanks(TimePoint now);
  void FreeIdleJobs(TimePoint now);
  void CheckTasks(TimePoint now);
  void ReportStall(TimePoint now);
  void RestartIfStuck(const ServedJob& job, Duration age_min);
  bool IsDispatcher(LinkId link) const { return registration_ && link == registration_->link(); }

  const Options options_;
  WorkerContext worker_;
  std::atomic<bool> drained_ = false;
  // Only the loop's thread uses the rest.
  std::optional<WorkerRegistration> registration_;
  std::optional<v1::Welcome> welcome_;  // While it is in the pool.
  bool draining_ = false;
  std::vector<RunningTasks::Task> tasks_;  // At the last tick.
  TimePoint next_stall_report_;            // Zero unless the last report was of a stall.
  LinkId owner_ = LinkId::kNone;           // In a job's process: the link to its worker.
  std::map<std::string, Job> jobs_;        // By id and instance.
  std::map<LinkId, Reader> readers_;
  std::set<LinkId> guests_;
  Status refusal_;  // See RefusePeers.
};

}  // namespace headrace::service
