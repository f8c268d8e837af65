#include "headrace/data/reader/connections.h"

#include <algorithm>

namespace headrace::data {
namespace {

// How long a link outlasts its worker's place in the pool. If the worker has died, the link closes
// by itself meanwhile and tells how; if the dispatcher has restarted, the worker joins it again.
constexpr Duration kDropDelay = std::chrono::milliseconds(1500);

}  // namespace

Connections::Connections(JobSpec spec, const v1::Attach& attach, const v1::Open& open,
                         Network& network, Switchboard& board, Schedule& schedule)
    : network_(network), board_(board), schedule_(schedule) {
  *job_.header.mutable_job() = std::move(spec.job);
  job_.elements = std::move(spec.constants);
  *attach_.header.mutable_attach() = attach;
  *open_.header.mutable_open() = open;
}

Status Connections::OnPacket(LinkId link, Packet packet, TimePoint now) {
  if (link == dispatcher_) {
    OnRoutes(packet.header.routes(), now);
    Redial(now);
    return {};
  }
  const WorkerId worker = links_.at(link);
  Peer& peer = peers_.at(worker);
  if (packet.header.has_job_state()) return OnJobState(peer, packet.header.job_state());
  under_way_ = true;
  peer.batches += packet.elements.size();
  return schedule_.OnPacket(worker, std::move(packet));
}

void Connections::OnRoutes(const v1::Routes& routes, TimePoint now) {
  const bool is_first = !std::exchange(attached_, true);
  reached_ = true;
  backoff_.Succeeded();
  for (auto& [worker, peer] : peers_) {
    if (is_first || std::ranges::count(routes.removed(), peer.info.id()) != 0) {
      peer.drop_at = std::min(peer.drop_at, now + kDropDelay);
    }
  }
  for (const v1::WorkerInfo& info : routes.added()) {
    const Peer peer{info, network_.Choose(info), rpc::Backoff(Entropy()), under_way_};
    peers_.try_emplace(WorkerId{info.id()}, peer).first->second.drop_at = kListed;
  }
  std::vector<WorkerId> owners;
  for (uint64_t owner : routes.lane_owners()) owners.push_back(WorkerId{owner});
  schedule_.OnOwners(owners);
  unsuitable_workers_ = routes.unsuitable_workers();
  WarnOfIdleWorkers();
}

void Connections::WarnOfIdleWorkers() {
  const uint32_t lanes = attach_.header.attach().lanes();
  const bool chosen = job_.header.job().lanes() != 0;
  if (lanes == 0 || chosen || warned_of_idle_workers_) return;
  const auto workers = std::ranges::count_if(
      peers_, [](const auto& entry) { return entry.second.drop_at == kListed; });
  if (workers <= lanes) return;
  warned_of_idle_workers_ = true;
  warnings_.push_back(absl::StrCat("there are ", workers, " workers but this pipeline has ", lanes,
                                   lanes == 1 ? " lane" : " lanes",
                                   ", so some will be idle; lanes= sets their number"));
}

Status Connections::OnJobState(Peer& peer, const v1::JobState& state) {
  if (state.state() == v1::JobState::NEED_JOB) {
    peer.loading = true;
    board_.Send(peer.link, job_);
    return {};
  }
  if (state.state() != v1::JobState::READY) return OnLoadFailed(peer, FromFault(state.fault()));
  peer.ready = true;
  peer.loading = false;
  peer.failure = {};
  peer.backoff.Succeeded();
  crashes_while_loading_ = 0;
  // Only now is it clear that the fault lay with shared memory, and not with the worker.
  if (!peer.shared_memory_failure.ok() && !std::exchange(warned_of_fallback_, true)) {
    warnings_.push_back(absl::StrCat("shared memory with ", peer.Name(), " failed (",
                                     peer.shared_memory_failure.message(),
                                     "); using gRPC, which is slower"));
  }
  // All host functions of a process share one thread.
  const bool hosted = attach_.header.attach().needs_python();
  schedule_.OnWorkerReady(WorkerId{peer.info.id()}, hosted ? 1 : peer.info.threads());
  return {};
}

// At the start this is the user's to mend. Later, one bad newcomer must not end a healthy run.
Status Connections::OnLoadFailed(Peer& peer, const Status& fault) {
  Status status = WithContext(fault.ok() ? Error(StatusCode::kInternal, "no reason given") : fault,
                              peer.Name() + " cannot load the pipeline");
  const bool others_serve =
      std::ranges::any_of(peers_, [](const auto& entry) { return entry.second.ready; });
  if (!peer.is_newcomer || !others_serve) return status;
  warnings_.push_back(Message(status) + ". Going on without it");
  Packet shun;
  shun.header.set_shun(peer.info.id());
  board_.Send(dispatcher_, shun);
  Disconnect(peer, /*crashed=*/false);
  peers_.erase(WorkerId{peer.info.id()});
  return {};
}

Status Connections::OnClosed(LinkId link, const Status& reason, TimePoint now) {
  if (link != dispatcher_) return OnWorkerClosed(peers_.at(links_.at(link)), reason, now);
  if (!rpc::IsPreemption(reason)) {
    return WithContext(reason, network_.DispatcherName() + " refused this loader");
  }
  // The workers go on serving meanwhile.
  dispatcher_ = LinkId::kNone;
  attached_ = false;
  dispatcher_failure_ = reason;
  backoff_.Failed(now);
  return {};
}

Status Connections::OnWorkerClosed(Peer& peer, const Status& reason, TimePoint now) {
  // A worker that stops on purpose says so.
  const bool crashed = reason.code() == StatusCode::kUnavailable;
  const bool answered = peer.loading || peer.ready;
  if (crashed && peer.loading && ++crashes_while_loading_ >= kCrashesMax) {
    return Error(StatusCode::kFailedPrecondition, kCrashesMax,
                 " workers died while loading the pipeline, the last being ", peer.Name());
  }
  Disconnect(peer, crashed);
  if (peer.transport == Transport::kSharedMemory && !(answered && rpc::IsPreemption(reason))) {
    peer.transport = Transport::kGrpc;
    peer.shared_memory_failure = reason;
  } else if (rpc::IsPreemption(reason)) {
    peer.failure = reason;
    peer.backoff.Failed(now);
  } else {
    return WithContext(reason, "reading from " + peer.Name());
  }
  Redial(now);
  return {};
}

void Connections::Disconnect(Peer& peer, bool crashed) {
  board_.Close(peer.link, Error(StatusCode::kCancelled, "the worker has left the pool"));
  links_.erase(std::exchange(peer.link, LinkId::kNone));
  peer.loading = false;
  if (std::exchange(peer.ready, false)) schedule_.OnWorkerLost(WorkerId{peer.info.id()}, crashed);
}

void Connections::Redial(TimePoint now) {
  if (dispatcher_ == LinkId::kNone && backoff_.Due(now)) {
    dispatcher_ = board_.Dial(std::bind_front(&Network::DialDispatcher, &network_));
    board_.Send(dispatcher_, attach_);
  }
  for (auto entry = peers_.begin(); entry != peers_.end();) {
    auto& [worker, peer] = *entry;
    if (peer.drop_at != kListed && (peer.link == LinkId::kNone || now >= peer.drop_at)) {
      Disconnect(peer, /*crashed=*/false);
      entry = peers_.erase(entry);
      continue;
    }
    if (peer.link == LinkId::kNone && peer.backoff.Due(now)) {
      peer.link =
          board_.Dial(std::bind_front(&Network::DialWorker, &network_, peer.info, peer.transport));
      links_[peer.link] = worker;
      board_.Send(peer.link, open_);
    }
    ++entry;
  }
}

Effects Connections::Route(Requests requests) const {
  Effects effects;
  for (auto& [worker, header] : requests) {
    effects.Send(peers_.at(worker).link).header = std::move(header);
  }
  return effects;
}

bool Connections::Settled(size_t workers_min) const {
  size_t ready = 0;
  for (const auto& [worker, peer] : peers_) {
    if (!peer.ready && peer.failure.ok()) return false;
    ready += peer.ready ? 1 : 0;
  }
  return attached_ && ready >= workers_min && (ready > 0 || peers_.empty());
}

std::string Connections::Explain(const Feed::Wait& wait) const {
  auto found = peers_.find(wait.worker);
  if (found != peers_.end() && found->second.ready) {
    return wait.what + " from " + found->second.Name();
  }
  if (!attached_) {
    if (dispatcher_failure_.ok()) return network_.DispatcherName() + " to answer";
    return absl::StrCat(network_.DispatcherName(), ", which cannot be reached (",
                        dispatcher_failure_.message(), ")");
  }
  if (peers_.empty()) {
    if (unsuitable_workers_ == 0) return "a worker to join " + network_.DispatcherName();
    return absl::StrCat("a worker that can run Python stages; the ", unsuitable_workers_, " at ",
                        network_.DispatcherName(), " are native only, or failed to load it");
  }
  if (found == peers_.end()) {
    found = std::ranges::find_if(peers_, [](const auto& entry) { return !entry.second.ready; });
    if (found == peers_.end()) return wait.what;
  }
  const Peer& peer = found->second;
  if (peer.failure.ok()) return peer.Name() + " to load the pipeline";
  return absl::StrCat(peer.Name(), ", which cannot be reached (", peer.failure.message(),
                      "); check its --listen and --advertise");
}

std::vector<WorkerStats> Connections::Stats() const {
  std::vector<WorkerStats> stats;
  for (const auto& [worker, peer] : peers_) {
    if (peer.ready) stats.push_back({peer.info.address(), peer.transport, peer.batches});
  }
  return stats;
}

}  // namespace headrace::data
