#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "headrace/service/adapter.h"
#include "headrace/service/worker/membership.h"
#include "headrace/service/worker/served_job.h"

namespace headrace::v1 {
class ServerStatus;
}  // namespace headrace::v1

namespace headrace::service {

// Loads the jobs that readers bring and computes the batches that they name. A job is freed when
// its last reader goes, or a while later if it shares its batches.
class WorkerService final : private Switchboard::Handler {
 public:
  struct Options {
    Workshop::Options workshop;
    // Called, on the loop, while a thread is stuck in work that nobody waits for any longer.
    std::function<void()> on_stuck;
    WorkerAdapter* adapter = nullptr;  // Borrowed. May be null.
  };

  explicit WorkerService(const Options& options, Environment& environment = Environment::Real())
      : options_(options), shop_(options.workshop, environment) {
    if (options_.adapter) options_.adapter->Start(shop_);
  }
  // Stops, and waits for the samples that are being computed.
  ~WorkerService() override { Stop(); }

  rpc::Accept Acceptor() { return shop_.board.Acceptor(); }
  // Joins a pool and starts serving. Fills in the worker's id and abilities. A job's process has no
  // pool.
  void Start(std::optional<Membership::Options> membership);
  // Of a worker with a host: what its owner is to run.
  ThreadPool& host_tasks() { return *shop_.host_tasks; }
  // Leaves the pool, and serves on only until the readers have moved their work elsewhere.
  void Drain();
  bool drained() const { return drained_; }
  // See Server::Describe. Called after Start.
  void Describe(v1::ServerStatus& status);
  // Closes every stream and cancels all work, without waiting for it.
  void Stop();

 private:
  struct Job {
    std::shared_ptr<ServedJob> served;
    TimePoint free_at;  // If it has no readers.
  };

  struct Reader {
    v1::Open open;
    Job* job = nullptr;
    TimePoint next_heartbeat;
    TimePoint last_heard;  // Kept while the worker drains.
  };

  void OnPacket(LinkId link, Packet packet) override;
  void OnClosed(LinkId link, const Status& reason) override;
  void OnTick(TimePoint now) override;

  Status Handle(LinkId link, Packet packet);
  void Open(LinkId link, const v1::Open& open);
  void Report(TimePoint now);
  void OnDispatcher(Packet packet);
  void CheckDrained();
  void Dismiss(LinkId link, const Status& reason);
  void TendReaders(TimePoint now);
  void FreeIdleJobs(TimePoint now);
  void WatchTasks(TimePoint now);
  void ReportStall(TimePoint now);
  void RestartIfStuck(const ServedJob& job, Duration age_min);
  bool IsDispatcher(LinkId link) const { return membership_ && link == membership_->link(); }

  const Options options_;
  Workshop shop_;
  std::atomic<bool> drained_ = false;
  // The rest is the loop's.
  std::optional<Membership> membership_;
  v1::WorkerInfo info_;
  std::string dispatcher_;
  std::optional<v1::Welcome> welcome_;  // While it is in the pool.
  bool draining_ = false;
  std::vector<RunningTasks::Task> tasks_;  // At the last tick.
  TimePoint next_stall_report_;            // Zero unless the last one told of a stall.
  LinkId owner_ = LinkId::kNone;           // Of a job's process: the link to its worker.
  std::map<std::string, Job> jobs_;        // By id and instance.
  std::map<LinkId, Reader> readers_;
};

}  // namespace headrace::service
