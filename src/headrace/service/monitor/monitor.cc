#include "headrace/service/monitor/monitor.h"

#include <algorithm>

#include "headrace/proto/status.pb.h"

namespace headrace::service {
namespace {

constexpr Duration kInterval = std::chrono::milliseconds(200);
// Those who come after this many report less often.
constexpr size_t kFrequentPeersMax = 64;
constexpr Duration kIntervalInCrowd = std::chrono::seconds(1);

}  // namespace

Duration Monitor::ReportInterval() const {
  return crew_.members.size() + readers_.size() <= kFrequentPeersMax ? kInterval : kIntervalInCrowd;
}

void Monitor::OnJoin(const v1::WorkerInfo& info) {
  crew_.members[WorkerId{info.id()}] = {.info = info, .recent = Recent<2>()};
  crew_.silent += info.reports_work() ? 0 : 1;
  if (counts_threads_) crew_.unit = std::max(1U, info.threads());
}

void Monitor::OnWorkerLeft(WorkerId worker) {
  crew_.silent -= crew_.members.extract(worker).mapped().info.reports_work() ? 0 : 1;
  for (JobWatch& watch : watches_) watch.OnWorkerLeft(worker);
}

void Monitor::OnWork(WorkerId worker, const v1::Work& work) {
  Crew::Member& member = crew_.members.at(worker);
  const Duration span = FromNanoseconds(work.span_ns());
  const double busy = Seconds(std::min(span, FromNanoseconds(work.busy_ns())));
  member.busy_share = span > Duration() ? busy / Seconds(span) : 0;
  member.jobs = work.loaded_jobs();
  member.batches = static_cast<double>(work.total_batches());
  member.recent.Add(span, {static_cast<double>(work.batches()), busy});
  for (const v1::Work::Job& job : work.jobs()) {
    if (const auto id = ids_.find(job.id()); id != ids_.end())
      id->second.watch->OnWork(worker, job);
  }
}

void Monitor::OnAttach(LinkId link, const v1::Attach& attach, TimePoint now) {
  Id& id = ids_[attach.job_id()];
  if (id.readers++ == 0) {
    id.watch = std::ranges::find_if(watches_, [&](const auto& job) { return job.Expects(attach); });
    if (id.watch == watches_.end()) {
      id.watch = watches_.emplace(watches_.end(), attach, now);
      jobs_started_ += attach.enrolment().again() ? 0 : 1;
      next_judgement_ = now;
    }
  }
  id.watch->Add(link, attach);
  readers_[link] = id.watch;
}

void Monitor::OnReaderLeft(LinkId link, const v1::Attach& attach) {
  const Watch watch = readers_.extract(link).mapped();
  if (--ids_.at(attach.job_id()).readers == 0) ids_.erase(attach.job_id());
  watch->Remove(link);
  if (watch->empty()) watches_.erase(watch);
}

const v1::Findings& Monitor::OnIntake(LinkId link, const v1::Intake& intake) {
  batches_ += static_cast<double>(intake.fresh().batches());
  bytes_ += static_cast<double>(intake.fresh().bytes());
  wait_seconds_ += Seconds(FromNanoseconds(intake.fresh().wait_ns()));
  JobWatch& watch = *readers_.at(link);
  watch.OnIntake(link, intake);
  return watch.findings();
}

void Monitor::SetGuestJobs(uint32_t running, uint64_t started) {
  guest_jobs_ = running;
  guest_jobs_started_ = started;
}

double Monitor::OtherWork() const {
  double work = 0;
  for (const auto& [id, member] : crew_.members) work += member.recent.PerSecond()[1] * crew_.unit;
  for (const JobWatch& watch : watches_) work -= watch.need() ? watch.work() : 0;
  return std::max(0.0, work);
}

void Monitor::OnTick(TimePoint now) {
  if (now < next_judgement_) return;
  next_judgement_ = now + kInterval;
  std::vector<std::optional<Need>> needs(guest_jobs_ > 0 ? 1 : 0);
  for (JobWatch& watch : watches_) {
    watch.Judge(crew_, now);
    needs.push_back(watch.need());
  }
  if (needs.empty()) {
    wanted_ = {};
    return;
  }
  // Only stock jobs stay unmeasured. Any other's first burst of prefetching is no reason to grow.
  wanted_.Update(Total(needs, guest_jobs_ > 0 && needs.size() > 1 ? OtherWork() : 0, crew_.size()),
                 now);
}

void Monitor::Describe(const std::vector<std::string>& unattended,
                       const JobWatch::RepeatCount& repeated, v1::PoolStatus& status) const {
  for (const auto& [id, member] : crew_.members) {
    const auto [batches_per_second, busy_share] = member.recent.PerSecond();
    v1::WorkerStatus& row = *status.add_workers();
    row.set_address(member.info.address());
    row.set_threads(member.info.threads());
    row.set_runs_python(member.info.runs_python());
    *row.mutable_tags() = member.info.tags();
    row.set_jobs(member.jobs);
    row.set_busy_share(busy_share);
    row.set_batches(member.batches);
    row.set_batches_per_second(batches_per_second);
    row.set_joined(true);
  }
  std::sort(status.mutable_workers()->pointer_begin(), status.mutable_workers()->pointer_end(),
            [](const auto* one, const auto* other) { return one->address() < other->address(); });

  for (const JobWatch& watch : watches_) watch.Describe(repeated, *status.add_jobs());
  for (const std::string& key : unattended) {
    v1::JobStatus& job = *status.add_jobs();
    job.set_id(ShortJobId(key));
    job.set_wanted_workers(1);
    job.set_advice("Waiting for the consumers of this stream, for up to --job-timeout.");
  }
  uint32_t wanted = guest_jobs_ > 0 ? std::max(1U, crew_.size()) : 0;
  for (const v1::JobStatus& job : status.jobs()) wanted = std::max(wanted, job.wanted_workers());
  status.set_wanted_workers(wanted == 0 ? 0 : std::max(wanted, wanted_.held()));
  status.set_tf_data_jobs(guest_jobs_);
  status.set_jobs_started(static_cast<double>(jobs_started_ + guest_jobs_started_));
  status.set_batches(batches_);
  status.set_bytes(bytes_);
  status.set_wait_seconds(wait_seconds_);
}

}  // namespace headrace::service
