#include "headrace/service/worker/served_job.h"

#include "headrace/base/log.h"

namespace headrace::service {
namespace {

v1::JobState StateOf(const Status& loaded) {
  v1::JobState state;
  state.set_state(loaded.ok() ? v1::JobState::READY : v1::JobState::FAILED);
  *state.mutable_fault() = ToFault(loaded);
  return state;
}

// Puts the large constants into `load`. A job's process has no `constants`, and reads them by name.
Status FillIn(Packet& load, const std::vector<SharedConstant::Ptr>& constants) {
  for (size_t i = 0; const v1::Load::Shared& shared : load.header.load().shared()) {
    HR_ASSIGN_OR_RETURN(
        load.elements[shared.index()],
        constants.empty() ? SharedConstant::ReadNamed(shared.name()) : constants[i++]->Value());
  }
  return {};
}

}  // namespace

ServedJob::~ServedJob() {
  if (handlers_ && shares_) worker_.cache.Forget(number());
  Log(LogLevel::kInfo, "freed " + JobLabel(id_));
}

void ServedJob::AddReader(LinkId link) {
  readers_.insert(link);
  const bool is_loading = is_received_ && state_.state() == v1::JobState::NEED_JOB;
  if (!is_loading || draining_) SendState(link);
}

void ServedJob::RemoveReader(LinkId link) {
  readers_.erase(link);
  if (const auto relay = relays_.extract(link)) process_->Disconnect(relay.mapped());
  if (handlers_) handlers_->Withdraw(link);
  for (auto& [contents, handlers] : other_handlers_) handlers.Withdraw(link);
}

void ServedJob::SendState(LinkId link) const {
  v1::Header header;
  *header.mutable_job_state() = state_;
  if (draining_) header.mutable_job_state()->set_state(v1::JobState::DRAINING);
  worker_.loop.Send(link, std::move(header));
}

void ServedJob::OnTick(TimePoint now) {
  if (download_) Fetch();
  if (handlers_) handlers_->lanes.OnTick();
  for (auto& [contents, handlers] : other_handlers_) handlers.lanes.OnTick();
  if (process_) process_->OnTick(now);
}

Status ServedJob::Handle(LinkId link, const v1::Open& reader, Packet packet) {
  if (packet.header.has_load()) return Receive(std::move(packet));
  if (packet.header.has_constant_range()) {
    if (!download_) return {};
    const Status status = download_->OnRange(packet, worker_.loop.Now());
    status.ok() ? Fetch() : OnLoaded(StateOf(status));
    return {};
  }
  if (!is_ready()) return InvalidArgument("no job is loaded");
  if (handlers_) return Serve(link, reader, std::move(packet.header));
  if (!relays_.contains(link)) {
    relays_[link] = process_->Connect(
        reader, [&loop = worker_.loop, link](const Packet& answer) { loop.Send(link, answer); });
  }
  worker_.loop.Send(relays_[link], packet);
  return {};
}

ServedJob::Handlers& ServedJob::HandlersFor(v1::Open::Contents contents) {
  if (contents == v1::Open::DATA) return *handlers_;
  const Contents other = contents == v1::Open::NOTHING ? Contents::kNothing : Contents::kProvenance;
  if (!other_handlers_.contains(other)) {
    JobContext context = handlers_->context;
    context.shares = other == Contents::kProvenance && !context.runner->program().plan().indexed();
    context.budget = &probe_budget_;
    context.cache = &provenance_;
    context.runner = context.Make<JobRunner>(*context.runner, other);
    other_handlers_.try_emplace(other, std::move(context));
  }
  return other_handlers_.at(other);
}

Status ServedJob::Serve(LinkId link, const v1::Open& reader, v1::Header header) {
  Handlers& handlers = HandlersFor(reader.contents());
  if (header.has_fetch()) return handlers.fetches.Fetch(link, std::move(*header.mutable_fetch()));
  if (header.has_follow()) return handlers.lanes.Follow(link, reader, header.follow());
  if (header.has_reset()) {
    handlers.fetches.Withdraw(link);
    handlers.lanes.Withdraw(link);
  } else if (header.has_trace_seen()) {
    worker_.tracer.OnSeen(link, header.trace_seen());
  } else if (header.has_compute_lane()) {
    handlers.computes.Compute(link, header.compute_lane());
  } else if (!header.has_stuck_ms()) {
    return InvalidArgument("the worker did not expect message ", header.kind_case());
  }
  return {};
}

Status ServedJob::Receive(Packet load) {
  for (const v1::Load::Shared& shared : load.header.load().shared()) {
    if (shared.index() >= load.elements.size() || shared.size() == 0) {
      return InvalidArgument("the job lacks a constant");
    }
  }
  if (std::exchange(is_received_, true)) return {};  // Another rank was quicker.
  Log(LogLevel::kInfo, "loading " + JobLabel(id_));
  shares_ = load.header.load().job().share();
  const auto& shared = load.header.load().shared();
  if (!shared.empty() && !shared[0].name().empty()) {
    StartHere(std::move(load));
    return {};
  }
  download_.emplace(load.header.load());
  load_ = std::move(load);
  Fetch();
  return {};
}

void ServedJob::Fetch() {
  Effects effects;
  const Status status = download_->Advance(readers_, worker_.loop.Now(), effects);
  if (!status.ok()) return OnLoaded(StateOf(status));
  worker_.loop.Apply(effects);
  if (!download_->done()) return;
  constants_ = download_->constants();
  download_.reset();
  for (const auto& constant : constants_) worker_.constants.Add(constant, worker_.loop.Now());
  Packet load = std::exchange(load_, {});
  worker_.NeedsProcess(load.header.load().job()) ? StartProcess(std::move(load))
                                                 : StartHere(std::move(load));
}

void ServedJob::StartProcess(Packet load) {
  for (size_t i = 0; v1::Load::Shared& shared : *load.header.mutable_load()->mutable_shared()) {
    shared.set_name(constants_[i++]->name());
  }
  const auto on_stall = [this](const v1::Header& stall) {
    for (LinkId link : readers_) worker_.loop.Send(link, stall);
  };
  // To the readers this looks like the worker's end, so they open the job again.
  const auto on_end = [this](const Status& reason) {
    const std::shared_ptr<ServedJob> self = shared_from_this();
    shares_ = false;
    while (!readers_.empty()) close_reader_(*readers_.begin(), reason);
    process_.reset();
    state_ = {};
    is_received_ = false;
  };
  process_.emplace(
      worker_, id_, load,
      JobProcess::Events{std::bind_front(&ServedJob::OnLoaded, this), on_stall, on_end});
}

void ServedJob::StartHere(Packet load) {
  const JobContext context = JobContext::For(worker_, load.header.load().job());
  worker_.meter.SetId(context.number, id_);
  handlers_.emplace(context);
  context.Run([&worker = worker_, weak = weak_from_this(), runner = context.runner,
               constants = constants_, load = std::move(load)]() mutable {
    if (weak.expired()) return;
    Status status = FillIn(load, constants);
    if (status.ok()) {
      status = runner->Load(load.header.load().job(), load.elements, worker.options.host,
                            worker.options.importer, worker.options.disk_cache);
    }
    worker.loop.Post([weak, status] {
      if (const std::shared_ptr<ServedJob> job = weak.lock()) job->OnLoaded(StateOf(status));
    });
  });
}

void ServedJob::OnLoaded(v1::JobState state) {
  download_.reset();
  state_ = std::move(state);
  for (LinkId link : readers_) SendState(link);
}

}  // namespace headrace::service
