#include "headrace/service/dispatcher/worker_pool.h"

#include <algorithm>
#include <tuple>

#include "headrace/service/placement.h"

namespace headrace::service {
namespace {

// A straggler that has lost all its lanes is no longer measured, so it is tried again after this.
constexpr Duration kPenaltyTime = std::chrono::seconds(60);

}  // namespace

void WorkerPool::Add(const v1::WorkerInfo& info, LinkId link) {
  const WorkerId id{info.id()};
  workers_[id] = {info, link};
  by_host_[info.host_id()].insert(id);
  for (const auto target : {v1::Attach::AUTO, v1::Attach::ANY}) {
    if (ServesOtherHosts(info, target)) for_other_hosts_[target].insert(id);
  }
}

void WorkerPool::Remove(WorkerId id) {
  if (on_leaving_) on_leaving_(id);
  const auto node = workers_.extract(id);
  const auto host = by_host_.find(node.mapped().info.host_id());
  host->second.erase(id);
  if (host->second.empty()) by_host_.erase(host);
  for (std::set<WorkerId>& workers : for_other_hosts_) workers.erase(id);
}

WorkerPool::Worker* WorkerPool::Find(WorkerId id) {
  const auto found = workers_.find(id);
  return found == workers_.end() ? nullptr : &found->second;
}

const std::set<WorkerId>& WorkerPool::OnHost(const Filter& filter) const {
  const auto found = filter.host_id ? by_host_.find(*filter.host_id) : by_host_.end();
  return found == by_host_.end() ? for_other_hosts_[v1::Attach::LOCAL] : found->second;
}

std::vector<WorkerId> WorkerPool::Serving(const Filter& filter, uint64_t start,
                                          size_t others_max) const {
  const auto suits = [&](WorkerId id) {
    return (!filter.needs_python || workers_.at(id).info.runs_python()) &&
           !filter.excluded->contains(id);
  };
  const std::set<WorkerId>& local = OnHost(filter);
  std::vector<WorkerId> serving;
  std::ranges::copy_if(local, std::back_inserter(serving), suits);
  const std::set<WorkerId>& ring = for_other_hosts_[filter.target];
  auto next = ring.lower_bound(WorkerId{start});
  for (size_t seen = 0; seen < ring.size() && others_max > 0; ++seen, ++next) {
    if (next == ring.end()) next = ring.begin();
    if (local.contains(*next) || !suits(*next)) continue;
    serving.push_back(*next);
    --others_max;
  }
  return serving;
}

size_t WorkerPool::OutOfReach(const Filter& filter) const {
  const std::set<WorkerId>& ring = for_other_hosts_[filter.target];
  const auto only_local = [&](WorkerId id) { return !ring.contains(id); };
  return workers_.size() - ring.size() - std::ranges::count_if(OnHost(filter), only_local);
}

Leases::~Leases() {
  for (WorkerId& owner : owners_) Assign(owner, WorkerId::kNone);
}

void Leases::Assign(WorkerId& owner, WorkerId worker) {
  if (owner != WorkerId::kNone) --pool_.Find(owner)->lanes;
  owner = worker;
  if (owner != WorkerId::kNone) ++pool_.Find(owner)->lanes;
}

void Leases::Revoke(WorkerId worker) {
  for (WorkerId& owner : owners_) {
    if (owner == worker) Assign(owner, WorkerId::kNone);
  }
}

void Leases::Penalize(WorkerId worker, double factor, TimePoint now) {
  penalties_[worker] = {factor, now + kPenaltyTime};
}

bool Leases::ExpirePenalties(TimePoint now) {
  return std::erase_if(penalties_, [&](const auto& entry) { return entry.second.until <= now; }) >
         0;
}

void Leases::Balance(const std::vector<WorkerId>& workers) {
  struct Load {
    double lanes = 0;
    double factor = 1;
    const WorkerPool::Worker* worker = nullptr;
  };
  std::map<WorkerId, Load> loads;
  for (WorkerId id : workers) {
    const auto penalty = penalties_.find(id);
    loads[id] = {0, penalty == penalties_.end() ? 1 : penalty->second.factor, pool_.Find(id)};
  }
  for (WorkerId& owner : owners_) {
    if (const auto load = loads.find(owner); load != loads.end()) {
      ++load->second.lanes;
    } else {
      Assign(owner, WorkerId::kNone);
    }
  }
  const auto with_more = [](double more) {
    return [more](const auto& entry) {
      const Load& load = entry.second;
      return std::tuple((load.lanes + more) * load.factor, load.worker->lanes);
    };
  };
  while (!loads.empty()) {
    auto& [lightest, to] = *std::ranges::min_element(loads, {}, with_more(1));
    auto lane = std::ranges::find(owners_, WorkerId::kNone);
    if (lane == owners_.end()) {
      auto& [heaviest, from] = *std::ranges::max_element(loads, {}, with_more(0));
      if (from.lanes * from.factor <= (to.lanes + 1) * to.factor) return;
      lane = std::ranges::find(owners_, heaviest);
      --from.lanes;
    }
    Assign(*lane, lightest);
    ++to.lanes;
  }
}

}  // namespace headrace::service
