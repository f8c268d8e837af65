#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "headrace/data/defaults.h"
#include "headrace/data/switchboard.h"
#include "headrace/data/worker/job_runner.h"
#include "headrace/data/worker/membership.h"

namespace headrace::data {

// Loads the jobs that readers bring and computes the batches that they name. A job is freed when
// its last reader goes.
//
// Native jobs run on a pool of threads. Jobs with host functions share one further thread, since
// the host's global generators are seeded for each call; their native stages still use the pool.
class WorkerService final : private Switchboard::Handler {
 public:
  struct Options {
    int threads = 1;
    size_t memory_bytes = kDefaultWorkerMemoryBytes;  // For batches that wait for their rank.
    Host* host = nullptr;                             // Borrowed. Null: native jobs only.
    // Called, on the loop, while the host's thread is stuck in the code of a job that was freed.
    std::function<void()> on_stuck;
  };

  explicit WorkerService(const Options& options);
  // Stops, and waits for the samples that are being computed.
  ~WorkerService() override;

  rpc::Accept Acceptor() { return board_.Acceptor(); }
  // Joins a pool and starts serving. Fills in the worker's id and abilities.
  void Start(Membership::Options membership);
  // Closes every stream and cancels all work, without waiting for it.
  void Stop();

 private:
  using LaneKey = std::pair<uint64_t, uint32_t>;  // Epoch and lane.

  struct ServedLane {
    ServedLane(const v1::LaneRef& lane, MemoryBudget& budget) : cache(lane, budget) {}
    ~ServedLane() { stop.request_stop(); }

    LaneCache cache;
    std::shared_ptr<LaneRunner> runner;
    std::stop_source stop;
    bool busy = false;
  };

  struct Job {
    uint64_t number = 0;
    v1::JobState state;
    ThreadPool* executor = nullptr;
    std::shared_ptr<JobRunner> runner;  // Set once loading has begun.
    std::set<LinkId> readers;
    std::map<LaneKey, std::shared_ptr<ServedLane>> lanes;
  };

  struct Reader {
    v1::Open open;
    std::shared_ptr<Job> job;
    std::stop_source stop;  // For its fetches.
  };

  void OnPacket(LinkId link, Packet packet) override;
  void OnClosed(LinkId link, const Status& reason) override;
  void OnTick(TimePoint now) override;

  Status Handle(LinkId link, Packet packet);
  void Open(LinkId link, const v1::Open& open);
  void Load(const std::shared_ptr<Job>& job, Packet packet);
  void SendState(LinkId link, const Job& job);
  Status Fetch(LinkId link, Reader& reader, v1::Fetch fetch);
  Status Follow(LinkId link, Reader& reader, const v1::Follow& follow);
  void Unfollow(LinkId link, Job& job, const LaneKey& key);
  void Withdraw(LinkId link, Reader& reader);
  void Run(const Job& job, std::function<void()> task);
  void WatchHost(TimePoint now);
  void Serve(const Job& job, const std::shared_ptr<ServedLane>& lane);

  const Options options_;
  std::atomic<uint64_t> job_on_host_ = 0;  // The number of the job whose task runs there, or zero.
  // Tasks use the switchboard and the native threads, so those are destroyed last.
  Switchboard board_;
  ThreadPool threads_;
  std::optional<ThreadPool> host_thread_;
  // The rest is the loop's.
  std::optional<Membership> membership_;
  uint64_t last_job_ = 0;
  TimePoint host_last_useful_;
  MemoryBudget budget_;
  std::map<std::string, std::shared_ptr<Job>> jobs_;
  std::map<LinkId, Reader> readers_;
};

}  // namespace headrace::data
