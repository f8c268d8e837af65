#include "headrace/data/reader/reader.h"

namespace headrace::data {

StatusOr<std::unique_ptr<Reader>> Reader::Start(JobSpec spec, const Options& options,
                                                std::unique_ptr<Network> network) {
  if (options.share.rank >= options.share.world_size) {
    return InvalidArgument("rank ", options.share.rank, " is not below world_size ",
                           options.share.world_size);
  }
  HR_ASSIGN_OR_RETURN(const Plan plan, PlanPipeline(spec.job.pipeline(), spec.job.lanes()));
  return std::unique_ptr<Reader>(new Reader(std::move(spec), plan, options, std::move(network)));
}

Reader::Reader(JobSpec spec, const Plan& plan, const Options& options,
               std::unique_ptr<Network> network)
    : network_(std::move(network)), schedule_(plan, options.share, options.memory_bytes) {
  v1::Attach attach;
  // Where there is one job, it is not worth reading all its data to name it.
  attach.set_job_id(options.private_workers ? "local" : spec.Id());
  attach.set_lanes(plan.lanes);
  attach.set_needs_python(spec.job.pipeline().has_host_code());
  v1::Open open;
  open.set_job_id(attach.job_id());
  open.set_rank(options.share.rank);
  open.set_ranks(options.private_workers ? 1 : options.share.world_size);
  connections_.emplace(std::move(spec), attach, open, *network_, board_, schedule_);
  board_.Start(*this);
}

template <typename Event>
void Reader::Handle(Event event) {
  std::unique_lock lock(mutex_);
  if (!failure_.ok()) return;
  failure_ = event();
  const Effects effects = failure_.ok() ? connections_->Route(schedule_.Advance()) : Effects();
  const bool wake = !failure_.ok() || schedule_.Ready() || connecting_ > 0;
  lock.unlock();
  board_.Apply(effects);
  if (wake) changed_.notify_all();
}

void Reader::OnPacket(LinkId link, Packet packet) {
  Handle([&] { return connections_->OnPacket(link, std::move(packet), Clock::now()); });
}

void Reader::OnClosed(LinkId link, const Status& reason) {
  Handle([&] { return connections_->OnClosed(link, reason, Clock::now()); });
}

void Reader::OnTick(TimePoint now) {
  Handle([&] {
    connections_->Redial(now);
    return Status();
  });
}

void Reader::PostAdvanceLocked() {
  if (std::exchange(advance_posted_, true)) return;
  board_.Post([this] {
    Handle([&] {
      advance_posted_ = false;
      return Status();
    });
  });
}

Status Reader::Connect(size_t workers_min, TimePoint deadline) {
  std::unique_lock lock(mutex_);
  ++connecting_;
  const bool done = changed_.wait_until(
      lock, deadline, [&] { return !failure_.ok() || connections_->Settled(workers_min); });
  --connecting_;
  if (done) return failure_;
  return Error(StatusCode::kDeadlineExceeded, connections_->Explain({"more workers to join"}));
}

std::shared_ptr<Reader::Pass> Reader::BeginPass(std::optional<uint64_t> epoch) {
  std::lock_guard lock(mutex_);
  const uint64_t target = epoch.value_or(schedule_.epoch());
  if (pass_ && target == schedule_.epoch() && schedule_.step() == 0 && !schedule_.failed()) {
    return pass_;
  }
  if (pass_) pass_->state_ = Pass::State::kSuperseded;
  pass_ = std::make_shared<Pass>();
  schedule_.Restart(target);
  PostAdvanceLocked();
  changed_.notify_all();
  return pass_;
}

bool Reader::ReadyLocked(const Pass& pass) const {
  return !failure_.ok() || pass.state_ != Pass::State::kCurrent || schedule_.Ready();
}

StatusOr<std::optional<Output>> Reader::Next(Pass& pass, TimePoint deadline) {
  std::unique_lock lock(mutex_);
  if (!ReadyLocked(pass)) {
    const TimePoint start = Clock::now();
    const bool ready =
        start < deadline && changed_.wait_until(lock, deadline, [&] { return ReadyLocked(pass); });
    stats_.waited += Clock::now() - start;
    if (!ready) {
      return Error(StatusCode::kDeadlineExceeded, connections_->Explain(schedule_.Waiting()));
    }
  }
  HR_RETURN_IF_ERROR(failure_);
  if (pass.state_ == Pass::State::kFinished) return std::nullopt;
  if (pass.state_ == Pass::State::kSuperseded) {
    return Error(StatusCode::kCancelled,
                 "this pass over the loader was ended by a newer one; threads that read together "
                 "must share one iterator");
  }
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

void Reader::Close() {
  std::lock_guard closing(close_mutex_);
  const Status cancelled = Error(StatusCode::kCancelled, "the loader is closed");
  {
    std::lock_guard lock(mutex_);
    failure_ = cancelled;
    connections_.reset();
    schedule_.Clear();
  }
  changed_.notify_all();
  board_.Stop(cancelled);
  network_ = nullptr;
}

Reader::Stats Reader::stats() {
  std::lock_guard lock(mutex_);
  stats_.epoch = schedule_.epoch();
  stats_.step = schedule_.step();
  stats_.buffered_bytes = schedule_.buffered_bytes();
  stats_.reached_dispatcher = !connections_ || connections_->reached();
  return stats_;
}

std::vector<WorkerStats> Reader::workers() {
  std::lock_guard lock(mutex_);
  return connections_ ? connections_->Stats() : std::vector<WorkerStats>();
}

std::vector<std::string> Reader::TakeWarnings() {
  std::lock_guard lock(mutex_);
  return connections_ ? connections_->TakeWarnings() : std::vector<std::string>();
}

}  // namespace headrace::data
