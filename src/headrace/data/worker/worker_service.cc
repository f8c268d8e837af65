#include "headrace/data/worker/worker_service.h"

#include "headrace/base/log.h"

namespace headrace::data {
namespace {

constexpr Duration kStuckAfter = std::chrono::seconds(5);

// An object that is destroyed on `executor`, where the host's values in it belong.
template <typename T, typename... Arguments>
std::shared_ptr<T> MakeOn(ThreadPool& executor, Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...),
          [&executor](T* object) { executor.Post([object] { delete object; }); }};
}

}  // namespace

WorkerService::WorkerService(const Options& options)
    : options_(options),
      threads_("headrace-work", options.threads),
      budget_{.limit = options.memory_bytes} {
  if (options.host) host_thread_.emplace("headrace-python", 1);
}

WorkerService::~WorkerService() { Stop(); }

void WorkerService::Start(Membership::Options membership) {
  membership.info.set_id(Entropy() | 1);
  membership.info.set_threads(options_.threads);
  membership.info.set_runs_python(options_.host != nullptr);
  membership_.emplace(std::move(membership), board_);
  board_.Start(*this);
}

void WorkerService::Stop() {
  board_.Stop(Error(StatusCode::kAborted, "the worker is stopping"));
  for (auto& [link, reader] : readers_) reader.stop.request_stop();
  readers_.clear();
  jobs_.clear();
}

void WorkerService::OnPacket(LinkId link, Packet packet) {
  if (link == membership_->link()) return membership_->OnPacket(packet.header);
  if (const Status status = Handle(link, std::move(packet)); !status.ok()) {
    board_.Close(link, status);
    OnClosed(link, status);
  }
}

void WorkerService::OnClosed(LinkId link, const Status& reason) {
  if (link == membership_->link()) return membership_->OnClosed(reason, Clock::now());
  const auto node = readers_.extract(link);
  if (!node) return;
  Reader& reader = node.mapped();
  Withdraw(link, reader);
  reader.job->readers.erase(link);
  if (!reader.job->readers.empty()) return;
  jobs_.erase(reader.open.job_id());
  Log(LogLevel::kInfo, "freed " + JobLabel(reader.open.job_id()));
}

void WorkerService::OnTick(TimePoint now) {
  membership_->OnTick(now);
  // Lanes that stopped prefetching go on when others have freed memory.
  for (const auto& [id, job] : jobs_) {
    for (const auto& [key, lane] : job->lanes) Serve(*job, lane);
  }
  WatchHost(now);
}

void WorkerService::WatchHost(TimePoint now) {
  const uint64_t running = job_on_host_;
  const auto is_running = [&](const auto& entry) { return entry.second->number == running; };
  if (running == 0 || std::ranges::any_of(jobs_, is_running)) host_last_useful_ = now;
  if (now - host_last_useful_ > kStuckAfter && options_.on_stuck) options_.on_stuck();
}

void WorkerService::Run(const Job& job, std::function<void()> task) {
  if (job.executor == &threads_) return threads_.Post(std::move(task));
  job.executor->Post([this, number = job.number, task = std::move(task)] {
    job_on_host_ = number;
    task();
    job_on_host_ = 0;
  });
}

Status WorkerService::Handle(LinkId link, Packet packet) {
  v1::Header& header = packet.header;
  const auto found = readers_.find(link);
  if (found == readers_.end()) {
    if (!header.has_open()) return InvalidArgument("a reader must open a job first");
    Open(link, header.open());
    return {};
  }
  Reader& reader = found->second;
  if (header.has_job()) {
    if (reader.job->runner) return {};  // Another rank was quicker.
    Log(LogLevel::kInfo, "loading " + JobLabel(reader.open.job_id()));
    Load(reader.job, std::move(packet));
    return {};
  }
  if (reader.job->state.state() != v1::JobState::READY) return InvalidArgument("no job is loaded");
  if (header.has_fetch()) return Fetch(link, reader, std::move(*header.mutable_fetch()));
  if (header.has_follow()) return Follow(link, reader, header.follow());
  if (header.has_unfollow()) {
    Unfollow(link, *reader.job, {header.unfollow().epoch(), header.unfollow().lane()});
  } else if (header.has_reset()) {
    Withdraw(link, reader);
  } else {
    return InvalidArgument("the worker did not expect message ", header.kind_case());
  }
  return {};
}

void WorkerService::Open(LinkId link, const v1::Open& open) {
  std::shared_ptr<Job>& job = jobs_[open.job_id()];
  if (!job) job = std::make_shared<Job>(Job{.number = ++last_job_});
  job->readers.insert(link);
  readers_[link] = {.open = open, .job = job};
  const bool loading = job->runner && job->state.state() == v1::JobState::NEED_JOB;
  if (!loading) SendState(link, *job);
}

void WorkerService::Load(const std::shared_ptr<Job>& job, Packet packet) {
  const v1::Job& description = packet.header.job();
  const bool hosted = host_thread_ && description.pipeline().has_host_code();
  job->executor = hosted ? &*host_thread_ : &threads_;
  job->runner = MakeOn<JobRunner>(*job->executor, description.seed(), threads_);
  Run(*job, [this, weak = std::weak_ptr(job), runner = job->runner, packet = std::move(packet)] {
    if (weak.expired()) return;
    const Status status = runner->Load(packet.header.job(), packet.elements, options_.host);
    board_.Post([this, weak, status] {
      const std::shared_ptr<Job> loaded = weak.lock();
      if (!loaded) return;
      loaded->state.set_state(status.ok() ? v1::JobState::READY : v1::JobState::FAILED);
      *loaded->state.mutable_fault() = ToFault(status);
      for (LinkId link : loaded->readers) SendState(link, *loaded);
    });
  });
}

void WorkerService::SendState(LinkId link, const Job& job) {
  Packet packet;
  *packet.header.mutable_job_state() = job.state;
  board_.Send(link, packet);
}

Status WorkerService::Fetch(LinkId link, Reader& reader, v1::Fetch fetch) {
  if (fetch.wanted().indices_size() != fetch.wanted().tickets_size()) {
    return InvalidArgument("a ticket is missing");
  }
  Run(*reader.job, [this, link, fetch = std::move(fetch), runner = reader.job->runner,
                    stop = reader.stop.get_token()] {
    if (stop.stop_requested()) return;
    const Packet answer = runner->Answer(fetch, board_.AllocatorOf(link).get(), stop);
    if (!stop.stop_requested()) board_.Send(link, answer);
  });
  return {};
}

Status WorkerService::Follow(LinkId link, Reader& reader, const v1::Follow& follow) {
  Job& job = *reader.job;
  if (follow.lane().lane() >= job.runner->program().plan().lanes) {
    return InvalidArgument("the job has no lane ", follow.lane().lane());
  }
  std::shared_ptr<ServedLane>& lane = job.lanes[{follow.lane().epoch(), follow.lane().lane()}];
  if (!lane) {
    lane = std::make_shared<ServedLane>(follow.lane(), budget_);
    lane->runner = MakeOn<LaneRunner>(*job.executor, job.runner, follow.lane());
  }
  HR_RETURN_IF_ERROR(lane->cache.Follow(link, reader.open, follow));
  Serve(job, lane);
  return {};
}

void WorkerService::Unfollow(LinkId link, Job& job, const LaneKey& key) {
  const auto lane = job.lanes.find(key);
  if (lane == job.lanes.end()) return;
  lane->second->cache.Unfollow(link);
  if (!lane->second->cache.followed()) job.lanes.erase(lane);
}

void WorkerService::Withdraw(LinkId link, Reader& reader) {
  std::exchange(reader.stop, {}).request_stop();
  Job& job = *reader.job;
  for (auto lane = job.lanes.begin(); lane != job.lanes.end();) Unfollow(link, job, lane++->first);
}

void WorkerService::Serve(const Job& job, const std::shared_ptr<ServedLane>& lane) {
  Effects effects;
  std::optional<LaneWork> work = lane->cache.Serve(effects);
  board_.Apply(effects);
  if (!work || std::exchange(lane->busy, true)) return;
  // A lane that still exists belongs to a job that does.
  Run(job, [this, &job, weak = std::weak_ptr(lane), runner = lane->runner, work = *std::move(work),
            stop = lane->stop.get_token()] {
    board_.Post([this, &job, weak, result = runner->Run(work, stop)]() mutable {
      const std::shared_ptr<ServedLane> served = weak.lock();
      if (!served) return;
      served->busy = false;
      served->cache.Add(std::move(result));
      Serve(job, served);
    });
  });
}

}  // namespace headrace::data
