#pragma once

#include <list>
#include <map>
#include <string>
#include <vector>

#include "headrace/service/monitor/job_monitor.h"

namespace headrace::v1 {
class PoolStatus;
}  // namespace headrace::v1

namespace headrace::service {

// Works out, from the heartbeats of workers and readers, which jobs wait and why, and how many
// workers the pool needs. A pure state machine. No decision of the dispatcher depends on it.
class Monitor {
 public:
  // With `counts_threads`, a worker counts as many times as it has threads.
  explicit Monitor(bool counts_threads) : counts_threads_(counts_threads) {}

  // How often a peer that connects now should report.
  Duration ReportInterval() const;

  void OnJoin(const v1::WorkerInfo& info);
  void OnWorkerLeft(WorkerId worker);
  void OnWork(WorkerId worker, const v1::Work& work);

  void OnAttach(LinkId link, const v1::Attach& attach, TimePoint now);
  void OnReaderLeft(LinkId link, const v1::Attach& attach);
  // Returns the findings to send back.
  const v1::Findings& OnReaderReport(LinkId link, const v1::ReaderReport& report);

  void OnRecovered(size_t jobs) { jobs_started_ += jobs; }
  // The adapter's jobs, which are only counted and never measured.
  void SetAdapterJobs(uint32_t running, uint64_t started) {
    adapter_jobs_ = running;
    adapter_jobs_started_ = started;
  }
  void OnTick(TimePoint now);

  // `disconnected` has the group keys of the jobs that wait for their consumers to reconnect.
  void Describe(const std::vector<std::string>& disconnected,
                const JobMonitor::RepeatCount& repeated, v1::PoolStatus& status) const;

 private:
  using JobIterator = std::list<JobMonitor>::iterator;

  struct Id {
    JobIterator monitor;
    size_t readers = 0;
  };

  // How many workers are busy with jobs that have not been measured.
  double OtherWork() const;

  const bool counts_threads_;
  PoolUsage pool_;
  std::list<JobMonitor> jobs_;
  std::map<std::string, Id> ids_;  // By job id.
  std::map<LinkId, JobIterator> readers_;
  uint32_t adapter_jobs_ = 0;
  uint64_t adapter_jobs_started_ = 0;
  uint64_t jobs_started_ = 0;
  double batches_ = 0;
  double bytes_ = 0;
  double wait_seconds_ = 0;
  TimePoint next_update_;
  Hysteresis wanted_;
};

}  // namespace headrace::service
