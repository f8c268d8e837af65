#include "headrace/service/reader/reader.h"

#include "headrace/base/log.h"
#include "headrace/io/utf8.h"
#include "headrace/service/reader/attach.h"

namespace headrace::service {
namespace {

// Together with the time that local workers get to stop, this keeps Close under two seconds.
constexpr Duration kLeaveTime = std::chrono::milliseconds(700);
// A probe's batches are tiny, so it may prefetch even if its reader may not.
constexpr size_t kProbeBytesMin = 64 << 10;

Status Closed() { return Error(StatusCode::kCancelled, "the loader is closed"); }

}  // namespace

ReadOptions ProbeOptions(ReadOptions options) {
  options.contents = v1::Open::NOTHING;
  options.memory_bytes = std::max(options.memory_bytes, kProbeBytesMin);
  options.group = Group::kNone;
  options.group_key.clear();
  options.label.Clear();
  options.label.set_name("seek or trace");
  return options;
}

StatusOr<std::unique_ptr<Reader>> Reader::Start(JobSpec spec, const ReadOptions& options,
                                                std::unique_ptr<Network> network,
                                                Environment& environment) {
  if (options.share.rank >= options.share.world_size) {
    return InvalidArgument("rank ", options.share.rank, " is not below world_size ",
                           options.share.world_size);
  }
  HR_ASSIGN_OR_RETURN(Plan plan, PlanPipeline(spec.job.pipeline(), spec.job.division()));
  v1::Open open;
  // Private workers have only this job, so its data need not be digested to name it.
  open.set_job_id(options.private_workers ? "local" : spec.Id());
  return std::unique_ptr<Reader>(new Reader(std::move(spec), std::move(plan), std::move(open),
                                            options, std::move(network), environment));
}

StatusOr<std::unique_ptr<Reader>> Reader::StartProbe(uint32_t rank, v1::Open::Contents contents,
                                                     uint64_t steps_max) {
  if (rank >= options_.share.world_size) return InvalidArgument("there is no rank ", rank);
  ReadOptions options = ProbeOptions(options_);
  options.share.rank = rank;
  options.contents = contents;
  options.steps_max = steps_max;

  std::unique_lock lock(mutex_);
  if (!connections_ || !connections_->spec()) return Closed();
  JobSpec spec = *connections_->spec();
  v1::Open open;
  open.set_job_id(job_id_);
  open.set_instance(connections_->instance());
  std::shared_ptr<Network> network = network_;
  std::optional<PeerRouter> router = router_;
  if (router) router->Rekey(spec.PeerKey());
  lock.unlock();
  std::unique_ptr<Reader> probe(new Reader(std::move(spec), plan_, std::move(open), options,
                                           std::move(network), environment_));
  probe->AllowPadding();
  // It uses the same peers, so ranks that seek together share that work too.
  std::lock_guard probe_lock(probe->mutex_);
  probe->router_ = std::move(router);
  probe->known_peers_ = known_peers_;
  return probe;
}

Reader::Reader(JobSpec spec, Plan plan, v1::Open open, const ReadOptions& options,
               std::shared_ptr<Network> network, Environment& environment)
    : plan_(std::move(plan)),
      options_(options),
      job_id_(open.job_id()),
      environment_(environment),
      network_(std::move(network)),
      loop_(environment),
      schedule_(plan_, spec.job, options, environment.NewSeed()),
      meter_(environment.Now()) {
  v1::Attach attach = MakeAttach(spec, plan_, options, job_id_, environment.NewSeed());
  attach.set_host_id(network_->HostId());
  if (spec.job.division().lanes() == 0) idle_above_ = attach.lanes();
  open.set_contents(options.contents);
  open.set_rank(options.share.rank);
  const bool is_alone = options.private_workers || plan_.on_demand || options.is_probe();
  open.set_ranks(is_alone && !options.peers ? 1 : options.share.world_size);
  if (std::optional<PeerOptions> peers = options.peers) {
    open.set_peer_key(peers->self.key = spec.PeerKey());
    router_.emplace(*std::move(peers), plan_.lanes);
  }
  registration_.emplace(std::move(attach), *network_, loop_, environment.NewSeed());
  connections_.emplace(std::move(spec), std::move(open),
                       Connections::Parts{*network_, loop_, schedule_, warnings_,
                                          options.private_workers, options.pinning},
                       environment.NewSeed());
  loop_.Start(*this);
}

StatusOr<uint16_t> Reader::OpenPeerPort(const std::string& ip) {
  std::lock_guard closing(close_mutex_);
  if (!network_) return Closed();
  return network_->OpenPeerPort(ip);
}

PeerRouter::Stats Reader::PeerStats() {
  std::lock_guard lock(mutex_);
  return router_ ? router_->stats() : PeerRouter::Stats();
}

void Reader::MeterLocked(WaitMeter::State state) {
  if (state != meter_.state()) meter_.Enter(state, environment_.Now());
}

void Reader::AllowPadding() {
  std::lock_guard lock(mutex_);
  schedule_.AllowPadding();
}

void Reader::Pause() {
  std::lock_guard lock(mutex_);
  MeterLocked(WaitMeter::State::kPaused);
}

Status Reader::StillWaitingLocked(const FetchStrategy::Wait& wait) const {
  // A worker that is ready needs no dispatcher, so the wait is then blamed on the worker.
  const bool blame_dispatcher = !registration_->attached() && !connections_->IsReady(wait.worker);
  std::string text = blame_dispatcher ? registration_->Explain() : connections_->Explain(wait);
  if (wait.crashes >= kCrashesBeforeTrace) {
    absl::StrAppend(&text, " (", wait.crashes, " workers died while computing ", wait.what, ")");
  }
  return Error(StatusCode::kDeadlineExceeded, text);
}

Status Reader::Connect(size_t workers_min, TimePoint deadline) {
  std::unique_lock lock(mutex_);
  ++connecting_;
  const bool done = changed_.wait_until(lock, deadline, [&] {
    return !failure_.ok() || (registration_->attached() && connections_->Settled(workers_min));
  });
  --connecting_;
  return done ? failure_ : StillWaitingLocked({"more workers to join"});
}

void Reader::SupersedeLocked() {
  recent_.Clear();
  if (pass_) std::exchange(pass_, nullptr)->state_ = Pass::State::kSuperseded;
  MeterLocked(WaitMeter::State::kPaused);
  PostAdvanceLocked();
  changed_.notify_all();
}

std::shared_ptr<Reader::Pass> Reader::BeginPass(std::optional<uint64_t> epoch) {
  std::lock_guard lock(mutex_);
  const uint64_t target = epoch.value_or(schedule_.NextPassEpoch());
  if (!pass_ || target != schedule_.epoch() || !schedule_.fresh()) {
    SupersedeLocked();
    if (failure_.ok()) schedule_.Restart(target);
    pass_ = std::make_shared<Pass>();
  }
  if (epoch) schedule_.AllowPeek();
  return pass_;
}

void Reader::Supply(const Pass& pass, std::vector<Supplied> samples) {
  std::lock_guard lock(mutex_);
  if (pass.state_ != Pass::State::kCurrent || !failure_.ok()) return;
  schedule_.Supply(std::move(samples));
  if (schedule_.WantsAdvance()) PostAdvanceLocked();
}

v1::Bookmark Reader::Reached() {
  std::lock_guard lock(mutex_);
  return schedule_.Reached();
}

v1::Bookmark Reader::Save() {
  std::lock_guard lock(mutex_);
  return schedule_.Save();
}

Status Reader::Resume(const v1::Bookmark& bookmark) {
  HR_RETURN_IF_ERROR(CheckBookmark(bookmark, plan_));
  std::lock_guard lock(mutex_);
  HR_RETURN_IF_ERROR(failure_);
  SupersedeLocked();
  schedule_.Resume(bookmark);
  return {};
}

Status Reader::Seek(const v1::Bookmark& bookmark) {
  HR_RETURN_IF_ERROR(CheckBookmark(bookmark, plan_));
  std::lock_guard lock(mutex_);
  HR_RETURN_IF_ERROR(failure_);
  NoteBookmarkLocked();
  schedule_.Resume(bookmark);
  MeterLocked(WaitMeter::State::kPaused);
  PostAdvanceLocked();
  return {};
}

void Reader::NoteBookmarkLocked() {
  if (options_.ordered && !plan_.indexed() && schedule_.step() > 0) recent_.Add(schedule_.Save());
}

std::optional<v1::Bookmark> Reader::BookmarkBefore(uint64_t epoch, uint64_t step) {
  std::lock_guard lock(mutex_);
  NoteBookmarkLocked();
  return recent_.Before(epoch, step);
}

void Reader::Remember(v1::Bookmark bookmark) {
  std::lock_guard lock(mutex_);
  recent_.Add(std::move(bookmark));
}

Status Reader::ObstacleLocked() const {
  if (!failure_.ok() || schedule_.AtEnd()) return failure_;
  return registration_->CheckRound(schedule_.epoch(), schedule_.step());
}

bool Reader::ReadyLocked(const Pass& pass) const {
  return pass.state_ != Pass::State::kCurrent || schedule_.Ready() || !ObstacleLocked().ok();
}

void Reader::PassOverLocked(const Pass& pass) {
  while (pass.state_ == Pass::State::kCurrent && failure_.ok() && schedule_.PassOverStandIn()) {
    if (schedule_.WantsAdvance()) PostAdvanceLocked();
  }
}

StatusOr<std::optional<Output>> Reader::Next(Pass& pass, TimePoint deadline) {
  std::unique_lock lock(mutex_);
  if (pass.state_ == Pass::State::kCurrent && schedule_.OnWanted()) PostAdvanceLocked();
  for (PassOverLocked(pass); !ReadyLocked(pass); PassOverLocked(pass)) {
    MeterLocked(WaitMeter::State::kWaiting);
    const TimePoint start = Clock::now();
    ++waiting_;
    const bool ready =
        start < deadline && changed_.wait_until(lock, deadline, [&] { return ReadyLocked(pass); });
    --waiting_;
    stats_.waited += Clock::now() - start;
    if (!ready) return StillWaitingLocked(schedule_.Waiting());
  }
  const bool is_current = pass.state_ == Pass::State::kCurrent;
  const size_t bytes_before = schedule_.buffered_bytes();
  StatusOr<std::optional<Output>> output = TakeLocked(pass);
  if (output.ok() && output->has_value()) {
    MeterLocked(waiting_ > 0 ? WaitMeter::State::kWaiting : WaitMeter::State::kWorking);
    meter_.OnBatch(bytes_before - schedule_.buffered_bytes());
  } else if (is_current) {
    MeterLocked(WaitMeter::State::kPaused);
  }
  return output;
}

StatusOr<std::optional<Output>> Reader::TakeLocked(Pass& pass) {
  HR_RETURN_IF_ERROR(failure_);
  if (pass.state_ == Pass::State::kFinished) return std::nullopt;
  if (pass.state_ == Pass::State::kSuperseded) {
    return Error(StatusCode::kCancelled,
                 "this pass over the loader was ended by a newer one; threads that read together "
                 "must share one iterator");
  }
  HR_RETURN_IF_ERROR(ObstacleLocked());
  HR_ASSIGN_OR_RETURN(std::optional<Output> output, schedule_.Take());
  if (output) {
    stats_.valid_rows = output->valid_rows;
    ++stats_.batches;
  } else {
    pass.state_ = Pass::State::kFinished;
    pass_ = nullptr;
    changed_.notify_all();
  }
  if (schedule_.WantsAdvance()) PostAdvanceLocked();
  return output;
}

void Reader::BeginClose() {
  std::lock_guard lock(mutex_);
  MeterLocked(WaitMeter::State::kPaused);
  if (failure_.ok()) ReportLocked(/*is_last=*/true);
  if (failure_.ok() && registration_->in_group() && registration_->reached()) {
    leaving_ = true;
    PostAdvanceLocked();
  }
  failure_ = Closed();
  changed_.notify_all();
}

bool Reader::IsLeaving() {
  std::lock_guard lock(mutex_);
  return leaving_;
}

void Reader::Close() {
  std::lock_guard closing(close_mutex_);
  BeginClose();
  {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, environment_.BlockingTime(kLeaveTime), [&] { return !leaving_; });
    if (std::exchange(leaving_, false) && plan_.on_demand) {
      Log(LogLevel::kWarning,
          "closing without an answer from " + network_->DispatcherName() +
              ", so the other consumers may repeat this one's last few batches");
    }
    connections_.reset();
    registration_.reset();
    schedule_.Clear();
  }
  loop_.Stop(Closed());
  network_ = nullptr;
}

Reader::Stats Reader::stats() {
  std::lock_guard lock(mutex_);
  stats_.epoch = schedule_.epoch();
  stats_.step = schedule_.step();
  if (connections_) stats_.crashes = connections_->crashes();
  stats_.skipped = schedule_.skipped();
  stats_.damaged = schedule_.damaged();
  stats_.truncated = schedule_.truncated();
  stats_.others_progress = schedule_.others_progress();
  stats_.buffered_bytes = schedule_.buffered_bytes();
  stats_.reached_dispatcher = !registration_ || registration_->reached();
  return stats_;
}

Reader::Assessment Reader::Assess() {
  std::lock_guard lock(mutex_);
  meter_.Enter(meter_.state(), environment_.Now());
  Assessment assessment{meter_.wait_share(), findings_};
  if (failure_.ok() && !registration_->attached()) {
    assessment.findings.set_advice(MendUtf8("The job's figures stand still while waiting for " +
                                            registration_->Explain() + "."));
  }
  return assessment;
}

std::vector<WorkerStats> Reader::workers() {
  std::lock_guard lock(mutex_);
  return connections_ ? connections_->Stats() : std::vector<WorkerStats>();
}

std::vector<std::string> Reader::TakeWarnings() {
  std::lock_guard lock(mutex_);
  return std::exchange(warnings_, {});
}

std::vector<std::string> Reader::TakeNotes() {
  std::lock_guard lock(mutex_);
  return schedule_.TakeNotes();
}

}  // namespace headrace::service
