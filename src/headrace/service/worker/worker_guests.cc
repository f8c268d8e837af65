// How a WorkerService treats its guests: readers that may use a job, but cannot load one.
#include "headrace/service/peer_loader.h"
#include "headrace/service/worker/worker_service.h"

namespace headrace::service {

rpc::Accept WorkerService::GuestAcceptor() {
  return worker_.loop.Acceptor([this](LinkId link) { guests_.insert(link); });
}

void WorkerService::RefusePeers(const Status& reason) {
  worker_.loop.Call([&] {
    refusal_ = reason;
    for (auto& [link, reader] : readers_) {
      if (reader.open.is_peer()) Dismiss(link, reason);
    }
  });
}

// The guest's link is left for it to close. In a job's process, it may be one that the worker
// relays, whose end would look like the process's.
void WorkerService::Dismiss(LinkId link, const Status& reason) {
  Reader& reader = readers_.at(link);
  if (std::exchange(reader.is_dismissed, true)) return;
  if (Job* job = std::exchange(reader.job, nullptr)) job->served->RemoveReader(link);
  v1::Header header;
  *header.mutable_dismissal() = ToFault(reason);
  worker_.loop.Send(link, std::move(header));
}

void WorkerService::MaintainGuests() {
  if (guests_.empty()) return;
  std::map<const Job*, const Reader*> hosts;  // For each job, a reader that could load it.
  for (const auto& [link, reader] : readers_) {
    if (reader.job && !guests_.contains(link)) hosts.try_emplace(reader.job, &reader);
  }
  for (auto& [link, guest] : readers_) {
    if (guest.is_dismissed || !guests_.contains(link)) continue;
    if (guest.job && !hosts.contains(guest.job)) {
      Dismiss(link, Error(StatusCode::kAborted, "its loader has closed, or has other code now"));
    }
    for (const auto& [job, host] : hosts) {
      // A job's process has one job, and a token that only that job's readers are given.
      const bool is_meant =
          owner_ != LinkId::kNone || host->open.peer_key() == guest.open.peer_key();
      if (guest.job || guest.is_dismissed || !is_meant || !job->served->is_ready()) continue;
      guest.job = host->job;
      guest.last_heard = worker_.loop.Now();
      guest.job->served->AddReader(link);
    }
  }
}

// Batches are kept for all ranks while those are expected to start, and from then on only for the
// ones that are connected. So a rank that is alone holds no other's batches.
void WorkerService::CountRanks(TimePoint now) {
  std::map<Job*, std::set<uint32_t>> ranks;
  for (const auto& [link, reader] : readers_) {
    if (!reader.job || reader.open.peer_key().empty()) continue;
    if (!reader.job->ready_at && reader.job->served->is_ready()) reader.job->ready_at = now;
    if (now - reader.job->ready_at.value_or(now) > kPeerTimeoutMin) {
      ranks[reader.job].insert(reader.open.rank());
    }
  }
  for (auto& [link, reader] : readers_) {
    if (ranks.contains(reader.job)) reader.open.set_ranks(ranks.at(reader.job).size());
  }
}

}  // namespace headrace::service
