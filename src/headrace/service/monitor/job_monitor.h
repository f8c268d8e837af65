#pragma once

#include <map>
#include <optional>
#include <string>

#include "headrace/service/monitor/recent_rates.h"
#include "headrace/service/monitor/sizing.h"
#include "headrace/service/packet.h"

namespace headrace::v1 {
class JobStatus;
}  // namespace headrace::v1

namespace headrace::service {

// What the workers have reported about themselves, over all jobs.
struct PoolUsage {
  struct Worker {
    v1::WorkerInfo info;
    double busy_share = 0;  // In its last report.
    uint32_t jobs = 0;
    double batches = 0;
    RecentRates<2> recent;  // Batches, and busy seconds.
  };

  // In the unit of `wanted_workers`: workers, or threads for an in-process loader.
  uint32_t size() const { return workers.size() * unit; }

  std::map<WorkerId, Worker> workers;
  uint32_t unit = 1;  // How many units each worker counts as.
};

// Combines the reports of one job's ranks and workers into its Findings. A pure state machine.
class JobMonitor {
 public:
  JobMonitor(const v1::Attach& first, TimePoint now)
      : id_(first.job_id()), label_(first.label()), updated_at_(now), active_at_(now) {}

  // Whether the reader is another rank of this job, although its job id differs.
  bool Expects(const v1::Attach& attach) const;
  void Add(LinkId link, const v1::Attach& attach);
  void Remove(LinkId link) { ranks_.erase(link); }
  bool empty() const { return ranks_.empty(); }

  void OnReaderReport(LinkId link, const v1::ReaderReport& report);
  void OnWork(WorkerId worker, const v1::Work::Job& work);
  void OnWorkerLeft(WorkerId worker) { batch_times_.erase(worker); }
  // Recomputes need, work and findings. Call it a few times a second.
  void Update(const PoolUsage& pool, TimePoint now);

  // None until it has been measured.
  const std::optional<Need>& need() const { return need_; }
  double work() const { return usage_.work; }
  const v1::Findings& findings() const { return findings_; }
  // Returns how many batches were repeated in the job with this group key.
  using RepeatCount = std::function<uint64_t(const std::string& key)>;
  void Describe(const RepeatCount& repeated, v1::JobStatus& status) const;

 private:
  struct Rank {
    v1::Attach attach;
    std::optional<v1::ReaderReport> report;  // The latest.
    RecentRates<2> recent{kRecentStepsMin};  // Batches and bytes.
  };

  // Decaying sums over a worker's latest batches of this job.
  struct BatchTimes {
    double seconds = 0;
    double batches = 0;
  };

  // Totals the ranks' lanes and memory. Returns the report of the rank that waits most, or null.
  const v1::ReaderReport* SummarizeRanks();
  double BusyShare(const PoolUsage& pool) const;
  void Measure(const PoolUsage& pool, TimePoint now);
  void FindSlowest(const PoolUsage& pool);
  void ListWaits();
  void CompareRanks();

  std::string id_;
  v1::ReaderLabel label_;
  std::map<LinkId, Rank> ranks_;
  std::map<WorkerId, BatchTimes> batch_times_;
  bool has_new_ranks_ = false;

  // Since the last Update.
  double fresh_steps_ = 0;
  double fresh_work_ = 0;
  double fresh_threads_ = 0;

  TimePoint updated_at_;
  TimePoint active_at_;  // When a rank was last inside an epoch.
  bool has_begun_ = false;
  RecentRates<4> recent_{kRecentStepsMin};  // Steps, and seconds of: work, threads, busy workers.
  Usage usage_;
  std::optional<Need> need_;
  Hysteresis wanted_;
  v1::Findings findings_;
};

}  // namespace headrace::service
