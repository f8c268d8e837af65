#include "headrace/service/worker/worker_service.h"

#include "headrace/base/blocking_read.h"
#include "headrace/io/url.h"
#include "headrace/proto/status.pb.h"

namespace headrace::service {
namespace {

constexpr Duration kStuckAfter = std::chrono::seconds(5);
// A task that has run for this long is reported to the readers, and then again at this interval.
constexpr Duration kStallInterval = std::chrono::milliseconds(500);
// How long a job with share=True is kept for another trainer, after its last one has left.
constexpr Duration kLinger = std::chrono::seconds(30);
// A reader that still needs a draining worker says so at every tick.
constexpr Duration kDrainSilenceMax = std::chrono::milliseconds(400);
// How often the meter is read when nobody wants reports.
constexpr Duration kMeterInterval = std::chrono::seconds(1);
// Far shorter than the dispatcher's interval, since a worker sums whichever reports have arrived.
constexpr Duration kProcessReportInterval = std::chrono::milliseconds(90);

}  // namespace

void WorkerService::Start(std::optional<WorkerRegistration::Options> registration) {
  if (registration) {
    if (registration->info.id() == 0) registration->info.set_id(worker_.environment.NewSeed() | 1);
    registration->info.set_threads(worker_.options.threads);
    registration->info.set_runs_python(worker_.options.host || worker_.options.launcher);
    registration->on_lost = [this](bool by_silence) {
      welcome_.reset();
      if (options_.adapter) options_.adapter->OnLost(by_silence);
    };
    registration_.emplace(*std::move(registration), worker_.loop);
  }
  worker_.loop.Start(*this);
}

void WorkerService::Drain() {
  worker_.loop.Post([this] {
    draining_ = true;
    if (options_.adapter) options_.adapter->Drain();
    CheckDrained();
    for (auto& [link, reader] : readers_) {
      reader.last_heard = worker_.loop.Now();
      if (reader.job) reader.job->served->SendState(link);
    }
  });
}

// The worker leaves the pool only once its adapter has returned its work through the dispatcher.
void WorkerService::CheckDrained() {
  if (!draining_ || (options_.adapter && !options_.adapter->drained())) return;
  registration_->Leave();
  welcome_.reset();
  drained_ = readers_.empty();
}

void WorkerService::Describe(v1::ServerStatus& status) {
  v1::WorkerStatus& worker = *status.mutable_worker();
  const v1::WorkerInfo& info = registration_->options().info;
  const bool serves = worker_.loop.Call([&] {
    worker.set_address(info.address());
    worker.set_threads(info.threads());
    worker.set_runs_python(info.runs_python());
    *worker.mutable_tags() = info.tags();
    worker.set_joined(welcome_.has_value());
    worker.set_draining(draining_);
    worker_.meter.Describe(worker);
  });
  if (!serves || worker.draining()) {
    status.set_not_ready(serves ? "it is draining" : "it is stopping");
  } else if (!worker.joined()) {
    status.set_not_ready("it has not joined the dispatcher at " +
                         registration_->options().dispatcher);
  }
}

void WorkerService::Report(TimePoint now) {
  Duration interval = std::chrono::milliseconds(welcome_ ? welcome_->report_ms() : 0);
  if (owner_ != LinkId::kNone) interval = kProcessReportInterval;
  const bool is_wanted = interval > Duration();
  std::optional<v1::Work> work = worker_.meter.Read(now, is_wanted ? interval : kMeterInterval);
  if (!work || !is_wanted) return;
  v1::Header header;
  *header.mutable_heartbeat()->mutable_work() = *std::move(work);
  worker_.loop.Send(registration_ ? registration_->link() : owner_, std::move(header));
}

void WorkerService::Stop() {
  worker_.loop.Stop(Error(StatusCode::kAborted, "the worker is stopping"));
  if (options_.adapter) options_.adapter->Stop();
  readers_.clear();
  jobs_.clear();
  worker_.EndFrozen(TimePoint::max());
}

void WorkerService::OnPacket(LinkId link, Packet packet) {
  if (IsDispatcher(link)) return OnDispatcher(std::move(packet));
  if (const Status status = Handle(link, std::move(packet)); !status.ok())
    CloseReader(link, status);
}

void WorkerService::CloseReader(LinkId link, const Status& reason) {
  worker_.loop.Close(link, reason);
  OnClosed(link, reason);
}

void WorkerService::OnDispatcher(Packet packet) {
  registration_->OnPacket(packet.header);
  if (packet.header.has_welcome()) welcome_ = packet.header.welcome();
  if (!options_.adapter) return;
  if (packet.header.has_welcome()) options_.adapter->OnJoined(registration_->link());
  if (packet.header.has_adapter()) options_.adapter->OnPacket(std::move(packet));
  CheckDrained();
}

void WorkerService::OnClosed(LinkId link, const Status& reason) {
  if (IsDispatcher(link)) return registration_->OnClosed(reason);
  const bool was_guest = guests_.erase(link) > 0;
  if (const auto node = readers_.extract(link); node && node.mapped().job) {
    Job& job = *node.mapped().job;
    job.served->RemoveReader(link);
    job.free_at = worker_.loop.Now() + (job.served->keeps_batches() ? kLinger : Duration());
  }
  if (!was_guest) MaintainGuests();
  FreeIdleJobs(worker_.loop.Now());
  CheckDrained();
}

void WorkerService::OnTick(TimePoint now) {
  if (registration_) registration_->OnTick();
  Report(now);
  MaintainReaders(now);
  MaintainGuests();
  CountRanks(now);
  FreeIdleJobs(now);
  for (const auto& [id, job] : jobs_) job.served->OnTick(now);
  worker_.constants.OnTick(now);
  worker_.EndFrozen(now);
  if (options_.adapter) options_.adapter->OnTick(now);
  CheckDrained();
  CheckTasks(now);
}

void WorkerService::MaintainReaders(TimePoint now) {
  v1::Header heartbeat;
  heartbeat.mutable_heartbeat();
  std::vector<LinkId> silent;
  for (auto& [link, reader] : readers_) {
    if (draining_ && now - reader.last_heard > kDrainSilenceMax) silent.push_back(link);
    const std::chrono::milliseconds timeout(reader.open.timeout_ms());
    if (reader.open.is_peer() && reader.job) {
      // A peer exchanges heartbeats with the job's process, and so soon notices if that stops.
      if (reader.job->served->has_process()) continue;
      // Batches would pile up for a peer that has stopped.
      if (now - reader.last_heard > 2 * timeout) Dismiss(link, Silence(2 * timeout));
    }
    if (now < reader.next_heartbeat || reader.is_dismissed) continue;
    reader.next_heartbeat = now + timeout / kHeartbeatsPerTimeout;
    worker_.loop.Send(link, heartbeat);
  }
  for (LinkId link : silent)
    CloseReader(link, Error(StatusCode::kAborted, "the worker is stopping"));
}

void WorkerService::FreeIdleJobs(TimePoint now) {
  std::erase_if(jobs_, [&](const auto& entry) {
    const Job& job = entry.second;
    return job.served->readers().empty() && (now >= job.free_at || !job.served->keeps_batches());
  });
}

void WorkerService::CheckTasks(TimePoint now) {
  tasks_ = worker_.running.Poll(now, [&](uint64_t number) {
    const auto is_read = [&](const auto& entry) {
      const ServedJob& job = *entry.second.served;
      // In a job's process, the owning worker is a reader too, but waits for no batch.
      const size_t idle = job.is_ready() ? job.readers().count(owner_) : 0;
      return job.number() == number && job.readers().size() > idle;
    };
    return std::ranges::any_of(jobs_, is_read) ||
           (options_.adapter && options_.adapter->HasJob(number));
  });
  const auto is_abandoned = [&](const RunningTasks::Task& task) {
    return now - task.wanted_at > kStuckAfter;
  };
  if (std::ranges::any_of(tasks_, is_abandoned) && options_.on_stuck) options_.on_stuck();
  ReportStall(now);
}

void WorkerService::ReportStall(TimePoint now) {
  const Duration longest = tasks_.empty() ? Duration() : now - tasks_[0].seen_at;
  const bool is_stalled = longest >= kStallInterval;
  if (is_stalled ? now < next_stall_report_ : next_stall_report_ == TimePoint()) return;
  next_stall_report_ = is_stalled ? now + kStallInterval : TimePoint();
  v1::Header header;
  v1::Stall& stall = *header.mutable_heartbeat()->mutable_stall();
  if (is_stalled) stall.set_task_ms(Milliseconds(longest));
  if (const auto read = BlockingRead::Longest();
      is_stalled && read && read->lasted >= kStallInterval / 2) {
    stall.set_read(RedactUrl(read->name));
    stall.set_read_ms(Milliseconds(read->lasted));
  }
  for (const auto& [link, reader] : readers_) {
    if (reader.job && !reader.job->served->has_process()) worker_.loop.Send(link, header);
  }
}

void WorkerService::RestartIfStuck(const ServedJob& job, Duration age_min) {
  const auto is_stuck = [&](const RunningTasks::Task& task) {
    return task.job == job.number() && worker_.loop.Now() - task.seen_at >= age_min;
  };
  if (std::ranges::any_of(tasks_, is_stuck) && options_.on_stuck) options_.on_stuck();
}

Status WorkerService::Handle(LinkId link, Packet packet) {
  const v1::Header& header = packet.header;
  const auto found = readers_.find(link);
  if (found == readers_.end()) {
    if (!header.has_open()) return InvalidArgument("a reader must open a job first");
    if (registration_) HR_RETURN_IF_ERROR(registration_->CheckIsMeant(header.open()));
    Open(link, header.open());
    return {};
  }
  Reader& reader = found->second;
  if (guests_.contains(link) && (header.has_load() || header.has_constant_range())) {
    return Error(StatusCode::kPermissionDenied, "only a worker's own rank may send it a job");
  }
  if (!reader.job) return {};
  ServedJob& job = *reader.job->served;
  reader.last_heard = worker_.loop.Now();
  if (header.has_heartbeat() && !(reader.open.is_peer() && job.has_process())) return {};
  if (header.has_stuck_ms() && reader.open.is_peer()) return {};
  if (header.has_stuck_ms()) RestartIfStuck(job, std::chrono::milliseconds(header.stuck_ms()));
  return job.Handle(link, reader.open, std::move(packet));
}

void WorkerService::Open(LinkId link, const v1::Open& open) {
  Reader& reader = readers_[link] = {.open = open, .last_heard = worker_.loop.Now()};
  if (open.is_peer() && !refusal_.ok()) return Dismiss(link, refusal_);
  if (guests_.contains(link)) return MaintainGuests();
  Job& job = jobs_[open.job_id() + open.instance()];
  if (!job.served) {
    job.served = std::make_shared<ServedJob>(worker_, open.job_id(), draining_,
                                             std::bind_front(&WorkerService::CloseReader, this));
  }
  if (open.wants_work() && !registration_) owner_ = link;
  reader.job = &job;
  job.served->AddReader(link);
}

}  // namespace headrace::service
