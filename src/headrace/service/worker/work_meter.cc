#include "headrace/service/worker/work_meter.h"

#include <algorithm>
#include <numeric>

#include "headrace/proto/status.pb.h"
#include "headrace/service/packet.h"

namespace headrace::service {

std::shared_ptr<StageTimes> WorkMeter::Add(uint64_t job, bool hosted) {
  return (jobs_[job] = {std::make_shared<StageTimes>(environment_), hosted}).times;
}

void WorkMeter::Read(const Job& job, v1::Work& work) const {
  const StageTimes::Reading reading = job.times->Take();
  const Duration all = std::accumulate(reading.stages.begin(), reading.stages.end(), Duration());
  const uint64_t busy_ns =
      Nanoseconds(std::max(all / std::max(1, threads_), job.hosted ? reading.serial : Duration()));
  work.set_busy_ns(work.busy_ns() + busy_ns);
  work.set_batches(work.batches() + reading.batches);
  if (job.id.empty() || (all == Duration() && reading.batches == 0)) return;
  v1::Work::Job& part = *work.add_jobs();
  part.set_id(job.id);
  part.set_batches(reading.batches);
  part.set_busy_ns(busy_ns);
  part.set_serial_ns(Nanoseconds(reading.serial));
  for (size_t i = 0; i < reading.names.size(); ++i) {
    v1::StageTime& stage = *part.add_stages();
    stage.set_name(reading.names[i]);
    stage.set_ns(Nanoseconds(reading.stages[i]));
  }
}

void WorkMeter::Merge(const v1::Work& work) {
  merged_.set_busy_ns(merged_.busy_ns() + work.busy_ns());
  merged_.set_batches(merged_.batches() + work.batches());
  for (const v1::Work::Job& part : work.jobs()) {
    auto& jobs = *merged_.mutable_jobs();
    const auto sum = std::find_if(jobs.begin(), jobs.end(), [&](const v1::Work::Job& job) {
      return job.id() == part.id() && job.stages_size() == part.stages_size();
    });
    if (sum == jobs.end()) {
      *jobs.Add() = part;
      continue;
    }
    sum->set_batches(sum->batches() + part.batches());
    sum->set_busy_ns(sum->busy_ns() + part.busy_ns());
    sum->set_serial_ns(sum->serial_ns() + part.serial_ns());
    for (int i = 0; i < part.stages_size(); ++i) {
      sum->mutable_stages(i)->set_ns(sum->stages(i).ns() + part.stages(i).ns());
    }
  }
}

std::optional<v1::Work> WorkMeter::Read(TimePoint now, Duration interval) {
  if (!read_at_) read_at_ = now;
  const Duration span = now - *read_at_;
  if (span < interval) return std::nullopt;
  read_at_ = now;
  v1::Work work = std::exchange(merged_, {});
  work.set_span_ns(Nanoseconds(span));
  for (auto job = jobs_.begin(); job != jobs_.end();) {
    const bool is_over = job->second.times.use_count() == 1;
    Read(job->second, work);
    job = is_over ? jobs_.erase(job) : std::next(job);
  }
  work.set_total_batches(batches_ += work.batches());
  work.set_loaded_jobs(jobs_.size() + processes_);
  const Duration busy = std::min(span, FromNanoseconds(work.busy_ns()));
  recent_.Add(span, {static_cast<double>(work.batches()), Seconds(busy)});
  return work;
}

void WorkMeter::Describe(v1::WorkerStatus& status) const {
  const auto [batches_per_second, busy_share] = recent_.PerSecond();
  status.set_jobs(jobs_.size() + processes_);
  status.set_busy_share(busy_share);
  status.set_batches(static_cast<double>(batches_));
  status.set_batches_per_second(batches_per_second);
}

}  // namespace headrace::service
