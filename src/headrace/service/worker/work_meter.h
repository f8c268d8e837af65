#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "headrace/pipeline/stage_times.h"
#include "headrace/proto/data.pb.h"
#include "headrace/service/monitor/recent_rates.h"

namespace headrace::v1 {
class WorkerStatus;
}  // namespace headrace::v1

namespace headrace::service {

// Measures a worker's computing time for each job, an adapter's included. Used on the loop.
class WorkMeter {
 public:
  // Borrows `environment`.
  WorkMeter(int threads, Environment& environment) : threads_(threads), environment_(environment) {}

  // The job is measured for as long as the result is held elsewhere. A `hosted` job runs its tasks
  // on the host's one thread, and the thread pool only helps.
  std::shared_ptr<StageTimes> Add(uint64_t job, bool hosted);
  // Only jobs with an id are reported one by one.
  void SetId(uint64_t job, const std::string& id) { jobs_.at(job).id = id; }

  // For jobs in their own processes: counts one that starts (1) or ends (-1), and adds its reports.
  void CountProcess(int change) { processes_ += change; }
  void Merge(const v1::Work& work);

  // The work since the last reading, if that was at least `interval` ago.
  std::optional<v1::Work> Read(TimePoint now, Duration interval);
  void Describe(v1::WorkerStatus& status) const;

 private:
  struct Job {
    std::shared_ptr<StageTimes> times;
    bool hosted = false;
    std::string id;
  };

  void Read(const Job& job, v1::Work& work) const;

  const int threads_;
  Environment& environment_;
  std::map<uint64_t, Job> jobs_;
  int processes_ = 0;
  v1::Work merged_;
  std::optional<TimePoint> read_at_;
  uint64_t batches_ = 0;
  RecentRates<2> recent_;  // Batches, and busy seconds.
};

}  // namespace headrace::service
