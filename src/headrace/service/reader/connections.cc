#include "headrace/service/reader/connections.h"

#include <algorithm>

#include "headrace/base/log.h"
#include "headrace/cluster/address.h"
#include "headrace/service/dispatcher_link.h"
#include "headrace/service/transport/shared_memory.h"

namespace headrace::service {
namespace {

// How long a link stays open after its worker leaves the routes. In that time, a dead worker's link
// closes by itself with the reason, and a live one rejoins a restarted dispatcher.
constexpr Duration kDropDelay = std::chrono::milliseconds(1500);
// A draining worker is kept only to avoid a wait, so it is dropped if it causes one this long.
constexpr Duration kDrainWaitMax = std::chrono::milliseconds(500);
// How long a worker may go without ever answering. One that refuses may just have died, which the
// dispatcher will soon report. One that is silent may be behind a lost packet or slow DNS.
constexpr Duration kRefusalTimeMax = std::chrono::seconds(1);
constexpr Duration kSilenceTimeMax = std::chrono::seconds(4);
// A wrong --advertise is usually wrong on every worker, so a few warnings are enough.
constexpr int kAddressWarningsMax = 3;

// What a packet from another rank's worker says has gone wrong there.
Status ForeignFailure(const v1::Header& header) {
  if (header.has_dismissal()) {
    const Status reason = FromFault(header.dismissal());
    return reason.ok() ? Unavailable("no reason given") : reason;
  }
  if (header.batches().has_fault()) return Unavailable(header.batches().fault().message());
  for (const v1::LaneReport::End& end : header.lane_report().ends()) {
    if (end.has_fault()) return Unavailable(end.fault().message());
  }
  if (header.has_constant_range() ||
      (header.has_job_state() && header.job_state().state() != v1::JobState::READY)) {
    return Unavailable("it has not loaded the pipeline");
  }
  return {};
}

}  // namespace

Connections::Connections(JobSpec spec, v1::Open open, const Parts& parts, uint64_t seed)
    : has_host_stages_(spec.job.pipeline().has_host_code() &&
                       !spec.job.pipeline().host_only_reads_urls()),
      instance_(open.instance()),
      parts_(parts),
      random_(seed),
      pinned_(parts.pinning, seed) {
  if (!HasAccess(spec.job.pipeline().source(), Access::kSupplied)) spec_ = std::move(spec);
  *open_.mutable_open() = std::move(open);
}

void Connections::Reload(std::optional<JobSpec> spec, const std::string& peer_key) {
  for (auto& [worker, peer] : peers_) {
    Disconnect(peer, /*crashed=*/false);
    peer.listed_at = parts_.loop.Now();
  }
  std::erase_if(peers_, [](const auto& entry) { return entry.second.is_foreign; });
  newly_lost_.clear();
  open_.mutable_open()->set_peer_key(peer_key);
  spec_ = std::move(spec);
  if (!spec_) return;
  const bool is_supplied = HasAccess(spec_->job.pipeline().source(), Access::kSupplied);
  instance_ = is_supplied ? absl::StrCat(++reloads_, "/") : spec_->Id();
  if (parts_.pinning.count > 0) peers_.clear();
  for (auto& [worker, peer] : peers_) peer.joined_late = false;
  under_way_ = false;
  OnTick();
}

// A job's Python stages run on one thread of its process.
uint32_t Connections::Parallelism(const Peer& peer) const {
  return has_host_stages_ ? 1 : std::max(1U, peer.info.threads());
}

void Connections::OnWelcome(Duration timeout) {
  timeout_ = timeout;
  pinned_.Clear();
  for (auto& [worker, peer] : peers_) {
    if (!peer.is_foreign) peer.drop_at = std::min(peer.drop_at, parts_.loop.Now() + kDropDelay);
  }
}

void Connections::OnRoutes(const v1::Routes& routes) {
  for (uint64_t id : routes.removed()) {
    pinned_.Remove(id);
    for (auto& [worker, peer] : peers_) {
      if (peer.info.id() != id) continue;
      peer.drop_at = std::min(peer.drop_at, parts_.loop.Now() + kDropDelay);
    }
  }
  for (const v1::WorkerInfo& info : routes.added()) {
    if (excluded_.contains(WorkerId{info.id()})) {  // The dispatcher has restarted.
      newly_excluded_.push_back(WorkerId{info.id()});
    } else if (parts_.pinning.count == 0) {
      Add(WorkerId{info.id()}, info);
    } else {
      pinned_.Add(info);
      for (auto& [worker, peer] : peers_) {
        if (peer.info.id() == info.id()) peer.drop_at = kListed;
      }
    }
  }
  pool_size_ = routes.pool_size();
  out_of_reach_ = routes.out_of_reach();
  OnTick();
}

void Connections::Add(WorkerId id, const v1::WorkerInfo& info) {
  const Peer peer{id,
                  info,
                  parts_.network.Choose(info),
                  rpc::Backoff(random_.Next()),
                  under_way_,
                  parts_.loop.Now()};
  peers_.try_emplace(id, peer).first->second.drop_at = kListed;
}

void Connections::PlaceProcesses() {
  std::vector<PinnedProcesses::Process> processes;
  for (const auto& [worker, peer] : peers_) {
    if (peer.draining) pinned_.Remove(peer.info.id());
    processes.push_back({.id = worker,
                         .worker = peer.info.id(),
                         .is_leaving = peer.draining,
                         .is_unreachable = peer.is_unreachable || peer.failed_dials > 1,
                         .has_served = peer.ready || peer.batches > 0});
  }
  const PinnedProcesses::Changes changes = pinned_.Place(processes);
  for (WorkerId worker : changes.dropped) {
    Disconnect(peers_.at(worker), /*crashed=*/false);
    peers_.erase(worker);
  }
  for (const auto& [worker, info] : changes.added) Add(worker, info);
}

Status Connections::SendConstantRange(LinkId link, Packet request) {
  const v1::ConstantRange& range = request.header.constant_range();
  for (const auto& [index, constant] : spec_->shared) {
    if (constant->digest() != range.digest() || range.offset() > constant->size() ||
        range.size() > constant->size() - range.offset()) {
      continue;
    }
    request.elements = {
        Element(Blob{Blob::Kind::kBytes, constant->bytes().Slice(range.offset(), range.size())})};
    parts_.loop.Send(link, request);
    return {};
  }
  return Error(StatusCode::kInternal, "a worker asked for data that the job does not have");
}

Status Connections::OnPacket(LinkId link, Packet packet) {
  Peer& peer = peers_.at(links_.at(link));
  if (!peer.is_foreign) return Handle(peer, link, std::move(packet));
  // An error may be that host's alone. If it is not, this rank's own workers will meet it too.
  Status status = ForeignFailure(packet.header);
  if (status.ok()) status = Handle(peer, link, std::move(packet));
  if (status.ok()) return {};
  Lose(peer, status);
  peers_.erase(WorkerId{peer.id});
  return {};
}

Status Connections::Handle(Peer& peer, LinkId link, Packet packet) {
  if (link == peer.link || peer.is_foreign) peer.last_heard = parts_.loop.Now();
  peer.has_answered = true;
  peer.failed_dials = 0;
  if (packet.header.heartbeat().has_stall()) OnStall(peer, packet.header.heartbeat().stall());
  if (packet.header.has_heartbeat()) return {};
  peer.last_useful = parts_.loop.Now();
  if (packet.header.has_constant_range()) return SendConstantRange(link, std::move(packet));
  if (packet.header.has_job_state()) return OnJobState(peer, packet.header.job_state());
  if (packet.header.has_trace()) {
    peer.trace = packet.header.trace();
    v1::Header seen;
    seen.set_trace_seen(peer.trace.serial());
    parts_.loop.Send(link, std::move(seen));
    return {};
  }
  v1::Header& header = packet.header;
  if (header.batches().has_fault() && !CheckFault(peer, *header.mutable_batches()->mutable_fault()))
    return {};
  for (int i = 0; i < header.lane_report().ends_size(); ++i) {
    v1::LaneReport::End& end = *header.mutable_lane_report()->mutable_ends(i);
    if (end.has_fault() && !CheckFault(peer, *end.mutable_fault())) return {};
  }
  stall_timeout_.OnAnswer(FromNanoseconds(
      std::max(header.batches().compute_ns(), header.lane_report().longest_task_ns())));
  under_way_ = true;
  peer.batches += packet.elements.size();
  return parts_.schedule.OnPacket(peer.id, std::move(packet));
}

Status Connections::OnJobState(Peer& peer, const v1::JobState& state) {
  if (state.state() == v1::JobState::NEED_JOB) {
    peer.loading = true;
    parts_.loop.Send(peer.link, spec_->ToLoad());
    return {};
  }
  if (state.state() == v1::JobState::DRAINING) {
    peer.draining = true;
    parts_.schedule.OnWorkerDraining(peer.id);
    OnTick();
    return {};
  }
  if (state.state() != v1::JobState::READY) return OnLoadFailed(peer, FromFault(state.fault()));
  if (state.process_socket().empty() || peer.transport == Transport::kTcp) {
    peer.reached_process = peer.process_link != LinkId::kNone;
    OnReady(peer);
    return {};
  }
  peer.loading = true;
  peer.process_link = parts_.loop.Dial([&](rpc::EventsPtr events) {
    return DialSharedMemory(state.process_socket(), rpc::Token(state.process_token()),
                            std::move(events));
  });
  links_[peer.process_link] = peer.id;
  v1::Header open = OpenFor(peer);
  open.mutable_open()->clear_instance();
  parts_.loop.Send(peer.process_link, std::move(open));
  return {};
}

void Connections::OnReady(Peer& peer) {
  peer.ready = true;
  peer.stalled.reset();
  peer.loading = false;
  peer.failure = {};
  peer.backoff.Succeeded();
  if (!peer.is_foreign) crashes_while_loading_ = 0;
  // TCP works, so the earlier failure lay with shared memory and not with the worker.
  if (!peer.shared_memory_failure.ok() && !std::exchange(warned_of_fallback_, true)) {
    parts_.warnings.push_back(absl::StrCat("shared memory with ", peer.Name(), " failed (",
                                           peer.shared_memory_failure.message(),
                                           "); using TCP, which is slower"));
  }
  if (!peer.draining) parts_.schedule.OnWorkerReady(peer.id, Parallelism(peer));
}

// At the start, the user must fix it. Later, one bad new worker must not end a healthy run.
Status Connections::OnLoadFailed(Peer& peer, const Status& fault) {
  Status status = WithContext(fault.ok() ? Error(StatusCode::kInternal, "no reason given") : fault,
                              peer.Name() + " cannot load the pipeline");
  if (!(peer.joined_late && IsAnyOwnReady()) && !(IsWorkerFault(fault) && OthersMayServe(peer))) {
    return status;
  }
  Exclude(peer, status);
  return {};
}

bool Connections::OthersMayServe(const Peer& peer) const {
  if (parts_.private_workers) return false;
  return pinned_.HasOtherThan(peer.info.id()) ||
         std::ranges::any_of(peers_, [&](const auto& entry) {
           const Peer& other = entry.second;
           return other.info.id() != peer.info.id() && other.drop_at == kListed &&
                  !other.draining && !other.is_unreachable;
         });
}

void Connections::Exclude(Peer& peer, const Status& reason) {
  parts_.warnings.push_back(Message(reason) + ". Going on without it");
  const uint64_t worker = peer.info.id();
  newly_excluded_.push_back(WorkerId{worker});
  excluded_.insert(WorkerId{worker});
  pinned_.Remove(worker);
  const auto is_there = [&](const auto& entry) { return entry.second.info.id() == worker; };
  for (auto& entry : peers_) {
    if (is_there(entry)) Disconnect(entry.second, /*crashed=*/false);
  }
  std::erase_if(peers_, is_there);
}

bool Connections::CheckFault(Peer& peer, v1::Fault& fault) {
  if (!fault.of_worker() || parts_.private_workers) return true;
  const Status named =
      WithContext(FromFault(fault), peer.Name() + " does not see the data as the trainer did");
  if (!OthersMayServe(peer)) {
    fault = ToFault(named);
    return true;
  }
  Exclude(peer, named);
  return false;
}

void Connections::OnStall(Peer& peer, const v1::Stall& stall) {
  const TimePoint now = parts_.loop.Now();
  const Duration task = std::chrono::milliseconds(stall.task_ms());
  peer.stall = stall;
  Schedule& schedule = parts_.schedule;
  if (peer.draining) return;
  if (!peer.stalled) {
    const auto is_free = [&](const auto& entry) {
      const Peer& other = entry.second;
      const bool is_fit =
          parts_.pinning.kind == Pinning::Kind::kPreferred || PinIn(other.id) == PinIn(peer.id);
      return &other != &peer && is_fit && other.ready && !other.draining && !other.stalled;
    };
    if (std::ranges::none_of(peers_, is_free) ||
        !stall_timeout_.GiveUp(task, peer.is_foreign ? kDefaultWorkerTimeout : timeout_,
                               schedule.FirstAwaitedTicket(), now)) {
      return;
    }
    peer.stalled = {now, schedule.NextTicket()};
    peer.ready ? schedule.OnWorkerStalled(peer.id) : schedule.OnWorkerDraining(peer.id);
    Log(LogLevel::kWarning,
        absl::StrCat(peer.Name(), ExplainStall(peer), " has been in one task for ",
                     stall.task_ms() / 1000, " s; asking others for its batches"));
    return;
  }
  const auto [since, ticket] = *peer.stalled;
  if (task <= now - since) {  // That task has returned.
    peer.stalled.reset();
    if (peer.ready) schedule.OnWorkerReady(peer.id, Parallelism(peer));
  } else if (peer.ready && now - since >= timeout_ && !schedule.Uses(peer.id) &&
             schedule.FirstAwaitedTicket() >= ticket) {
    v1::Header header;
    header.set_stuck_ms(Milliseconds(now - since + timeout_ / 2));
    parts_.loop.Send(LinkOf(peer.id), std::move(header));
  }
}

Status Connections::OnClosed(LinkId link, const Status& reason) {
  Peer& peer = peers_.at(links_.at(link));
  if (link == peer.process_link && !peer.ready) {  // The worker will relay packets instead.
    links_.erase(std::exchange(peer.process_link, LinkId::kNone));
    OnReady(peer);
    return {};
  }
  if (peer.is_foreign) {
    Lose(peer, Unavailable(reason.message()));
    peers_.erase(WorkerId{peer.id});
    return {};
  }
  // A worker that stops on purpose closes with another code, or has announced its drain.
  const bool crashed = reason.code() == StatusCode::kUnavailable && !peer.draining;
  const bool answered = peer.loading || peer.ready;
  const bool was_direct = link == peer.process_link;
  if (crashed && peer.loading && ++crashes_while_loading_ >= kCrashesBeforeTrace &&
      !IsAnyOwnReady()) {
    return Error(StatusCode::kFailedPrecondition, crashes_while_loading_,
                 " workers died while loading the pipeline, the last being ", peer.Name());
  }
  peer.failed_dials += answered ? 0 : 1;
  Disconnect(peer, crashed);
  const bool was_shared = peer.transport == Transport::kSharedMemory || was_direct;
  if (was_shared && !(answered && rpc::IsPreemption(reason))) {
    peer.transport = Transport::kTcp;
    peer.shared_memory_failure = reason;
  } else if (rpc::IsPreemption(reason) || !peer.has_answered) {
    // The dispatcher admitted both ends, so a refusal probably comes from some other server.
    peer.failure = reason;
    peer.backoff.Failed(parts_.loop.Now());
  } else {
    return WithContext(reason, "reading from " + peer.Name());
  }
  if (!Maintain(peer)) peers_.erase(peer.id);
  return {};
}

void Connections::Disconnect(Peer& peer, bool crashed) {
  if (peer.link == LinkId::kNone) return;
  for (LinkId* link : {&peer.process_link, &peer.link}) {
    parts_.loop.Close(*link, Error(StatusCode::kCancelled, "the reader has closed the link"));
    links_.erase(std::exchange(*link, LinkId::kNone));
  }
  peer.loading = false;
  peer.stall = {};
  peer.stalled.reset();
  if (std::exchange(peer.ready, false)) {
    crashes_ += crashed ? 1 : 0;
    parts_.schedule.OnWorkerLost({peer.id, crashed, std::exchange(peer.trace, {})});
  } else {
    parts_.schedule.OnWorkerDraining(peer.id);
  }
}

void Connections::OnTick() {
  if (spec_ && parts_.pinning.count > 0) PlaceProcesses();
  for (auto entry = peers_.begin(); entry != peers_.end();) {
    entry = Maintain(entry->second) ? std::next(entry) : peers_.erase(entry);
  }
}

bool Connections::Maintain(Peer& peer) {
  if (peer.is_foreign) return MaintainForeign(peer);
  const TimePoint now = parts_.loop.Now();
  const bool linked = peer.link != LinkId::kNone;
  const bool stays = peer.draining ? linked && IsWorthDraining(peer)
                                   : peer.drop_at == kListed || (linked && now < peer.drop_at);
  if (!stays) {
    Disconnect(peer, /*crashed=*/false);
  } else if (linked && now - peer.last_heard > peer.timeout) {
    Disconnect(peer, /*crashed=*/false);
    peer.failure = Silence(peer.timeout);
    peer.backoff.Failed(now);
  } else if (peer.draining) {
    v1::Header heartbeat;
    heartbeat.mutable_heartbeat();
    parts_.loop.Send(peer.link, std::move(heartbeat));
  } else if (!linked && spec_ && peer.backoff.Due(now)) {
    peer.timeout = timeout_;
    Dial(peer);
  }
  if (stays && spec_) CheckAddress(peer);
  return stays;
}

v1::Header Connections::OpenFor(const Peer& peer) const {
  v1::Header header = open_;
  v1::Open& open = *header.mutable_open();
  open.set_worker(peer.info.id());
  open.set_instance(parts_.pinning.count > 0 ? absl::StrCat(instance_, peer.id) : instance_);
  open.set_timeout_ms(Milliseconds(peer.timeout));
  open.set_is_peer(peer.is_foreign);
  return header;
}

void Connections::Dial(Peer& peer) {
  peer.link = parts_.loop.Dial(
      std::bind_front(&Network::DialWorker, &parts_.network, peer.info, peer.transport));
  links_[peer.link] = peer.id;
  peer.last_heard = parts_.loop.Now();
  parts_.loop.Send(peer.link, OpenFor(peer));
  if (peer.failure.ok()) parts_.schedule.OnWorkerLoading(peer.id, Parallelism(peer));
}

void Connections::CheckAddress(Peer& peer) {
  if (peer.has_answered || peer.is_unreachable || peer.drop_at != kListed) return;
  const Duration limit = peer.failure.ok() ? kSilenceTimeMax : kRefusalTimeMax;
  if (parts_.loop.Now() - peer.listed_at < limit) return;
  peer.is_unreachable = true;
  parts_.schedule.OnWorkerDraining(peer.id);  // Lanes must no longer wait for it.
  if (++unreachable_ > kAddressWarningsMax) return;
  Log(LogLevel::kWarning, "cannot use " + ExplainUnreached(peer));
}

bool Connections::IsWorthDraining(const Peer& peer) const {
  const auto could_take_over = [](const auto& entry) {
    return (entry.second.ready || entry.second.loading) && !entry.second.draining;
  };
  const bool holds_up =
      !parts_.schedule.Ready() && parts_.loop.Now() - peer.last_useful > kDrainWaitMax;
  return parts_.schedule.Uses(peer.id) && !holds_up && std::ranges::any_of(peers_, could_take_over);
}

LinkId Connections::LinkOf(WorkerId worker) const {
  const auto peer = peers_.find(worker);
  if (peer == peers_.end()) return LinkId::kNone;
  return peer->second.process_link != LinkId::kNone ? peer->second.process_link : peer->second.link;
}

size_t Connections::listed() const {
  return std::ranges::count_if(peers_, [](const auto& entry) {
    return entry.second.drop_at == kListed && !entry.second.is_foreign;
  });
}

bool Connections::IsAnyOwnReady() const {
  return std::ranges::any_of(
      peers_, [](const auto& entry) { return entry.second.ready && !entry.second.is_foreign; });
}

bool Connections::Settled(size_t workers_min) const {
  size_t ready = 0;
  for (const auto& [worker, peer] : peers_) {
    if (peer.is_foreign) continue;
    if (!peer.ready && peer.failure.ok() && !peer.stalled) return false;
    ready += peer.ready ? 1 : 0;
  }
  return ready >= workers_min && (ready > 0 || peers_.empty());
}

std::string Connections::Explain(const FetchStrategy::Wait& wait) const {
  if (IsReady(wait.worker)) {
    const Peer& peer = peers_.at(wait.worker);
    return absl::StrCat(wait.what, " from ", peer.Name(), ExplainStall(peer));
  }
  if (peers_.empty()) return ExplainNoWorkers();
  auto found = peers_.find(wait.worker);
  if (found == peers_.end()) {
    found = std::ranges::find_if(peers_, [](const auto& entry) { return !entry.second.ready; });
    if (found == peers_.end()) return wait.what;
  }
  const Peer& peer = found->second;
  if (peer.loading || (peer.failure.ok() && !peer.is_unreachable))
    return peer.Name() + " to load the pipeline" + ExplainStall(peer);
  return ExplainUnreached(peer);
}

std::string Connections::ExplainStall(const Peer& peer) {
  if (peer.stall.read().empty()) return "";
  return absl::StrCat(" (which has been reading ", peer.stall.read(), " for ",
                      (peer.stall.read_ms() + 500) / 1000, " s)");
}

std::string Connections::ExplainUnreached(const Peer& peer) const {
  std::string text =
      absl::StrCat(peer.Name(), ", which cannot be reached (",
                   peer.failure.ok() ? "nothing answers" : Message(peer.failure), ")");
  if (peer.has_answered) return text;
  if (IsLoopback(peer.info.address()) && peer.info.host_id() != parts_.network.HostId()) {
    return text +
           "; it is on another host but advertises a loopback address, so give it --listen "
           "0.0.0.0:0, and --advertise with a name or an address of its host";
  }
  return text +
         "; check its --listen and --advertise, and that no firewall closes that port to this host";
}

std::string Connections::ExplainNoWorkers() const {
  const std::string dispatcher = parts_.network.DispatcherName();
  if (pool_size_ == 0) return "a worker to join " + dispatcher;
  if (out_of_reach_ == pool_size_) {
    return absl::StrCat("a worker that this host may use; the ", pool_size_, " at ", dispatcher,
                        " are on other hosts, and target_workers=, their tags or its "
                        "--deployment-mode rule them out");
  }
  return absl::StrCat("a worker that can run Python stages; the ", pool_size_ - out_of_reach_,
                      " at ", dispatcher, " are native only, or failed to load it");
}

std::vector<WorkerStats> Connections::Stats() const {
  std::vector<WorkerStats> stats;
  for (const auto& [worker, peer] : peers_) {
    if (spec_ ? !peer.ready : !peer.has_answered) continue;
    const Transport transport = peer.reached_process ? Transport::kSharedMemory : peer.transport;
    const auto& tags = peer.info.tags();
    stats.push_back({peer.info.address(), {tags.begin(), tags.end()}, transport, peer.batches});
  }
  return stats;
}

}  // namespace headrace::service
