// The links of a reader's Connections to other ranks' workers.
#include "headrace/service/dispatcher_link.h"
#include "headrace/service/reader/connections.h"

namespace headrace::service {

void Connections::SetForeignWorkers(const std::map<WorkerId, v1::WorkerInfo>& workers,
                                    Duration timeout) {
  for (auto& [worker, peer] : peers_) {
    if (peer.is_foreign) peer.drop_at = workers.contains(worker) ? kListed : parts_.loop.Now();
  }
  for (const auto& [worker, info] : workers) {
    if (peers_.contains(worker)) continue;
    Add(worker, info);
    Peer& peer = peers_.at(worker);
    peer.is_foreign = true;
    peer.timeout = timeout;
    Dial(peer);
  }
}

bool Connections::MaintainForeign(Peer& peer) {
  const TimePoint now = parts_.loop.Now();
  if (now - peer.last_heard > peer.timeout) {
    Lose(peer, Silence(peer.timeout));
    return false;
  }
  if (peer.drop_at != kListed && !parts_.schedule.Uses(peer.id)) {
    Disconnect(peer, /*crashed=*/false);
    return false;
  }
  if (peer.ready && now >= peer.next_heartbeat) {
    peer.next_heartbeat = now + peer.timeout / 2;
    v1::Header heartbeat;
    heartbeat.mutable_heartbeat();
    parts_.loop.Send(LinkOf(peer.id), std::move(heartbeat));
  }
  return true;
}

// It never counts as a crash, for which a sample is blamed: ranks also end and are preempted.
void Connections::Lose(Peer& peer, const Status& reason) {
  Disconnect(peer, /*crashed=*/false);
  newly_lost_.emplace_back(peer.id, reason);
}

}  // namespace headrace::service
