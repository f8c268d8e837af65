#include "headrace/service/reader/peer_router.h"

#include <algorithm>

#include "headrace/base/random.h"
#include "headrace/pipeline/effect.h"

namespace headrace::service {
namespace {

constexpr Duration kPeerTimeoutMax = std::chrono::seconds(10);
constexpr Duration kPeerTimeoutPerProcess = std::chrono::milliseconds(5);

constexpr Duration kPeerRetryMin = std::chrono::milliseconds(250);
constexpr Duration kPeerRetryMax = std::chrono::seconds(16);
// A failure that comes this long after the one before starts the back-off anew.
constexpr Duration kPeerRetryReset = std::chrono::minutes(1);
constexpr Duration kPinTime = std::chrono::seconds(30);

v1::WorkerInfo InfoOf(const PeerLoader& loader, uint32_t index) {
  v1::WorkerInfo info;
  info.set_id(static_cast<uint64_t>(loader.Worker(index)));
  info.set_threads(loader.threads);
  info.set_token(loader.token);
  info.add_tags("PEER");
  info.set_address(loader.address);
  if (loader.address.empty()) {
    info.set_address(absl::StrCat("rank-", loader.process, ":", index));
    info.set_local_socket(PeerSocketName(loader.Worker(index)));
  }
  return info;
}

}  // namespace

PeerRouter::PeerRouter(PeerOptions options, uint32_t lanes)
    : options_(std::move(options)), owners_(lanes) {
  Await([](uint32_t) { return true; });
}

Duration PeerRouter::timeout() const {
  return std::min(kPeerTimeoutMax, kPeerTimeoutMin + options_.processes * kPeerTimeoutPerProcess);
}

// If the ranks are the processes and divide the lanes, each then computes just its own batches. A
// few lanes are spread over all processes, and so over the hosts.
uint32_t PeerRouter::HomeOf(uint32_t lane) const {
  const uint64_t processes = options_.processes;
  return owners_.size() >= processes ? lane % processes : lane * processes / owners_.size();
}

void PeerRouter::Await(const std::function<bool(uint32_t)>& is_expected) {
  awaited_.clear();
  for (uint32_t lane = 0; lane < owners_.size(); ++lane) {
    if (is_expected(HomeOf(lane))) awaited_.insert(HomeOf(lane));
  }
}

void PeerRouter::SetPeers(std::vector<PeerLoader> loaders, const std::vector<uint32_t>& absent) {
  known_ = std::move(loaders);
  std::map<uint64_t, Member> before = std::exchange(members_, {});
  for (const PeerLoader& loader : known_) {
    if (loader.key != options_.self.key || loader.id == options_.self.id || loader.workers == 0) {
      continue;
    }
    Member& member = members_[loader.id] = before[loader.id];
    member.loader = loader;
  }
  std::erase_if(links_, [&](const auto& entry) { return !members_.contains(entry.second.member); });
  for (uint32_t process : absent) awaited_.erase(process);
  is_stale_ = true;
}

void PeerRouter::Rekey(std::string key) {
  std::set<uint32_t> present = awaited_;
  for (const auto& [id, member] : members_) {
    if (member.failure.ok()) present.insert(member.loader.process);
  }
  Await([&](uint32_t process) { return present.contains(process); });
  options_.self.key = std::move(key);
  members_.clear();
  links_.clear();
  pinned_.clear();
  ready_at_.reset();
  is_settled_ = false;
  SetPeers(std::exchange(known_, {}), {});
}

void PeerRouter::OnLost(WorkerId worker, const Status& reason, TimePoint now) {
  const auto link = links_.find(worker);
  if (link == links_.end()) return;
  const uint64_t id = link->second.member;
  Member& member = members_.at(id);
  Fail(member, reason, now);
  const bool is_first = now - std::exchange(member.failed_at, now) > kPeerRetryReset;
  member.retry_delay =
      std::clamp(is_first ? Duration() : 2 * member.retry_delay, kPeerRetryMin, kPeerRetryMax);
  member.is_probed = false;
  std::erase_if(links_, [&](const auto& entry) { return entry.second.member == id; });
}

// Behind a firewall, each of hundreds of substitutes could cost a lane another timeout.
void PeerRouter::Fail(Member& member, const Status& reason, TimePoint now) {
  member.failure = reason;
  is_stale_ = true;
  for (uint32_t lane = 0; lane < owners_.size(); ++lane) {
    const auto link = links_.find(owners_[lane]);
    if (link == links_.end() || link->second.member != member.loader.id) continue;
    const bool has_waited = !link->second.is_ready && now - link->second.since > timeout() / 2;
    if (has_waited && HomeOf(lane) != member.loader.process) pinned_[lane] = now + kPinTime;
  }
}

void PeerRouter::CheckLinks(TimePoint now, const std::function<bool(WorkerId)>& is_ready) {
  for (uint32_t index = 0; !ready_at_ && index < options_.self.workers; ++index) {
    if (is_ready(options_.self.Worker(index))) ready_at_ = now;
  }
  std::map<uint64_t, bool> has_recovered;
  for (auto& [worker, link] : links_) {
    Member& member = members_.at(link.member);
    if (!link.is_ready && is_ready(worker)) {
      link.is_ready = true;
      awaited_.erase(member.loader.process);
    }
    if (member.is_probed) {
      has_recovered.try_emplace(link.member, true).first->second &= link.is_ready;
    } else if (!link.is_ready && ready_at_ && now - std::max(link.since, *ready_at_) > timeout()) {
      Fail(member, Unavailable("it does not answer, or has not loaded the pipeline"), now);
      member.is_probed = true;
      has_recovered[link.member] = false;
    }
  }
  for (const auto& [id, is_back] : has_recovered) {
    if (!is_back) continue;
    members_.at(id).failure = {};
    members_.at(id).is_probed = false;
    is_stale_ = true;
  }
}

void PeerRouter::CheckTimers(TimePoint now) {
  if (!is_settled_ && ready_at_ && now - *ready_at_ > timeout()) {
    is_settled_ = is_stale_ = true;
    awaited_.clear();
  }
  for (auto& [id, member] : members_) {
    if (member.failure.ok() || member.is_probed || absl::IsFailedPrecondition(member.failure) ||
        now < member.failed_at + member.retry_delay) {
      continue;
    }
    member.is_probed = is_stale_ = true;
  }
  is_stale_ |= std::erase_if(pinned_, [&](const auto& entry) { return entry.second <= now; }) > 0;
}

std::optional<PeerRouter::Routes> PeerRouter::Advance(
    TimePoint now, const std::function<bool(WorkerId)>& is_ready) {
  CheckLinks(now, is_ready);
  CheckTimers(now);
  if (!std::exchange(is_stale_, false)) return std::nullopt;
  return Route(now);
}

std::vector<PeerRouter::Owner> PeerRouter::Assign(bool with_probed) const {
  std::vector<const PeerLoader*> pool = {&options_.self};
  for (const auto& [id, member] : members_) {
    if (member.failure.ok() || (with_probed && member.is_probed)) pool.push_back(&member.loader);
  }
  std::ranges::sort(pool, {}, &PeerLoader::id);
  std::map<uint32_t, size_t> homes;
  for (size_t i = 0; i < pool.size(); ++i) homes.try_emplace(pool[i]->process, i);

  std::vector<Owner> owners(owners_.size());
  std::vector<uint32_t> loads(pool.size());
  const auto give = [&](uint32_t lane, size_t i) {
    owners[lane] = {pool[i], loads[i]++ % pool[i]->workers};
  };
  std::vector<uint32_t> homeless;
  for (uint32_t lane = 0; lane < owners.size(); ++lane) {
    if (const auto home = homes.find(HomeOf(lane)); home != homes.end()) {
      give(lane, home->second);
    } else if (!awaited_.contains(HomeOf(lane))) {
      homeless.push_back(lane);
    }
  }
  const uint64_t load_max = DivideUp(owners.size(), pool.size());
  for (uint32_t lane : homeless) {
    const uint64_t salt = Scramble(lane);
    std::pair<uint64_t, size_t> best;
    for (size_t i = 0; i < pool.size(); ++i) {
      if (loads[i] < load_max) best = std::max(best, {Scramble(pool[i]->id ^ salt), i});
    }
    give(lane, best.second);
    // It still counts for that peer, so that the other lanes stay where other ranks have them.
    if (!with_probed && pinned_.contains(lane)) {
      owners[lane] = {&options_.self, lane % options_.self.workers};
    }
  }
  return owners;
}

PeerRouter::Routes PeerRouter::Route(TimePoint now) {
  Routes routes{.has_peers = !awaited_.empty() || stats().peers > 0};
  const std::map<WorkerId, Link> before = std::exchange(links_, {});
  const auto link = [&](const Owner& owner) {
    const WorkerId worker = owner.loader->Worker(owner.worker);
    if (owner.loader == &options_.self || links_.contains(worker)) return worker;
    links_[worker] = before.contains(worker) ? before.at(worker) : Link{owner.loader->id, now};
    routes.workers[worker] = InfoOf(*owner.loader, owner.worker);
    return worker;
  };
  for (const Owner& owner : Assign(/*with_probed=*/false)) {
    routes.owners.push_back(owner.loader ? link(owner) : WorkerId::kNone);
  }
  owners_ = routes.owners;
  if (std::ranges::none_of(members_, [](const auto& entry) { return entry.second.is_probed; })) {
    return routes;
  }
  for (const Owner& owner : Assign(/*with_probed=*/true)) {
    const auto member = owner.loader ? members_.find(owner.loader->id) : members_.end();
    if (member != members_.end() && member->second.is_probed) link(owner);
  }
  return routes;
}

PeerRouter::Stats PeerRouter::stats() const {
  Stats stats{.is_settled = is_settled_};
  for (const auto& [id, member] : members_) {
    stats.peers += member.failure.ok() ? 1 : 0;
    if (member.failure.ok() || !stats.failure.empty()) continue;
    stats.failure = absl::StrCat("the workers of rank ", member.loader.process,
                                 " cannot be used: ", Message(member.failure));
  }
  return stats;
}

}  // namespace headrace::service
