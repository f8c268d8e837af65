#include "headrace/service/monitor/monitor.h"

#include <algorithm>

#include "headrace/proto/status.pb.h"

namespace headrace::service {
namespace {

constexpr Duration kInterval = std::chrono::milliseconds(200);
// Peers that connect after this many report less often.
constexpr size_t kFrequentPeersMax = 64;
constexpr Duration kLongInterval = std::chrono::seconds(1);

}  // namespace

Duration Monitor::ReportInterval() const {
  return pool_.workers.size() + readers_.size() <= kFrequentPeersMax ? kInterval : kLongInterval;
}

void Monitor::OnJoin(const v1::WorkerInfo& info) {
  pool_.workers[WorkerId{info.id()}] = {.info = info, .recent = RecentRates<2>()};
  if (counts_threads_) pool_.unit = std::max(1U, info.threads());
}

void Monitor::OnWorkerLeft(WorkerId worker) {
  pool_.workers.erase(worker);
  for (JobMonitor& monitor : jobs_) monitor.OnWorkerLeft(worker);
}

void Monitor::OnWork(WorkerId worker, const v1::Work& work) {
  PoolUsage::Worker& usage = pool_.workers.at(worker);
  const Duration span = FromNanoseconds(work.span_ns());
  const double busy = Seconds(std::min(span, FromNanoseconds(work.busy_ns())));
  usage.busy_share = span > Duration() ? busy / Seconds(span) : 0;
  usage.jobs = work.loaded_jobs();
  usage.batches = static_cast<double>(work.total_batches());
  usage.recent.Add(span, {static_cast<double>(work.batches()), busy});
  for (const v1::Work::Job& job : work.jobs()) {
    if (const auto id = ids_.find(job.id()); id != ids_.end())
      id->second.monitor->OnWork(worker, job);
  }
}

void Monitor::OnAttach(LinkId link, const v1::Attach& attach, TimePoint now) {
  Id& id = ids_[attach.job_id()];
  if (id.readers++ == 0) {
    id.monitor = std::ranges::find_if(jobs_, [&](const auto& job) { return job.Expects(attach); });
    if (id.monitor == jobs_.end()) {
      id.monitor = jobs_.emplace(jobs_.end(), attach, now);
      jobs_started_ += attach.consumer_info().rejoins() ? 0 : 1;
      next_update_ = now;
    }
  }
  id.monitor->Add(link, attach);
  readers_[link] = id.monitor;
}

void Monitor::OnReaderLeft(LinkId link, const v1::Attach& attach) {
  const JobIterator monitor = readers_.extract(link).mapped();
  if (--ids_.at(attach.job_id()).readers == 0) ids_.erase(attach.job_id());
  monitor->Remove(link);
  if (monitor->empty()) jobs_.erase(monitor);
}

const v1::Findings& Monitor::OnReaderReport(LinkId link, const v1::ReaderReport& report) {
  batches_ += static_cast<double>(report.fresh().batches());
  bytes_ += static_cast<double>(report.fresh().bytes());
  wait_seconds_ += Seconds(FromNanoseconds(report.fresh().wait_ns()));
  JobMonitor& monitor = *readers_.at(link);
  monitor.OnReaderReport(link, report);
  return monitor.findings();
}

double Monitor::OtherWork() const {
  double work = 0;
  for (const auto& [id, usage] : pool_.workers) work += usage.recent.PerSecond()[1] * pool_.unit;
  for (const JobMonitor& monitor : jobs_) work -= monitor.need() ? monitor.work() : 0;
  return std::max(0.0, work);
}

void Monitor::OnTick(TimePoint now) {
  if (now < next_update_) return;
  next_update_ = now + kInterval;
  std::vector<std::optional<Need>> needs(adapter_jobs_ > 0 ? 1 : 0);
  for (JobMonitor& monitor : jobs_) {
    monitor.Update(pool_, now);
    needs.push_back(monitor.need());
  }
  if (needs.empty()) {
    wanted_ = {};
    return;
  }
  // Only stock clients' jobs stay unmeasured. A new job's prefetching is no reason to grow.
  wanted_.Update(
      Total(needs, adapter_jobs_ > 0 && needs.size() > 1 ? OtherWork() : 0, pool_.size()), now);
}

void Monitor::Describe(const std::vector<std::string>& disconnected,
                       const JobMonitor::RepeatCount& repeated, v1::PoolStatus& status) const {
  for (const auto& [id, usage] : pool_.workers) {
    const auto [batches_per_second, busy_share] = usage.recent.PerSecond();
    v1::WorkerStatus& row = *status.add_workers();
    row.set_address(usage.info.address());
    row.set_threads(usage.info.threads());
    row.set_runs_python(usage.info.runs_python());
    *row.mutable_tags() = usage.info.tags();
    row.set_jobs(usage.jobs);
    row.set_busy_share(busy_share);
    row.set_batches(usage.batches);
    row.set_batches_per_second(batches_per_second);
    row.set_joined(true);
  }
  std::sort(status.mutable_workers()->pointer_begin(), status.mutable_workers()->pointer_end(),
            [](const auto* one, const auto* other) { return one->address() < other->address(); });

  for (const JobMonitor& monitor : jobs_) monitor.Describe(repeated, *status.add_jobs());
  for (const std::string& key : disconnected) {
    v1::JobStatus& job = *status.add_jobs();
    job.set_id(ShortJobId(key));
    job.set_wanted_workers(1);
    job.set_advice("Waiting for the consumers of this stream, for up to --job-timeout.");
  }
  uint32_t wanted = adapter_jobs_ > 0 ? std::max(1U, pool_.size()) : 0;
  for (const v1::JobStatus& job : status.jobs()) wanted = std::max(wanted, job.wanted_workers());
  status.set_wanted_workers(wanted == 0 ? 0 : std::max(wanted, wanted_.held()));
  status.set_tf_data_jobs(adapter_jobs_);
  status.set_jobs_started(static_cast<double>(jobs_started_ + adapter_jobs_started_));
  status.set_batches(batches_);
  status.set_bytes(bytes_);
  status.set_wait_seconds(wait_seconds_);
}

}  // namespace headrace::service
