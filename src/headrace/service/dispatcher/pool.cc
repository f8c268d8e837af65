#include "headrace/service/dispatcher/pool.h"

#include <algorithm>

#include "headrace/service/placement.h"

namespace headrace::service {

void Pool::Add(const v1::WorkerInfo& info, LinkId link) {
  const WorkerId id{info.id()};
  workers_[id] = {info, link};
  by_host_[info.host_id()].insert(id);
  for (const auto target : {v1::Attach::AUTO, v1::Attach::ANY}) {
    if (ServesOtherHosts(info, target)) for_other_hosts_[target].insert(id);
  }
}

void Pool::Remove(WorkerId id) {
  if (on_leaving_) on_leaving_(id);
  const auto node = workers_.extract(id);
  const auto host = by_host_.find(node.mapped().info.host_id());
  host->second.erase(id);
  if (host->second.empty()) by_host_.erase(host);
  for (std::set<WorkerId>& workers : for_other_hosts_) workers.erase(id);
}

Pool::Worker* Pool::Find(WorkerId id) {
  const auto found = workers_.find(id);
  return found == workers_.end() ? nullptr : &found->second;
}

const std::set<WorkerId>& Pool::OnHost(const Audience& audience) const {
  const auto found = audience.host_id ? by_host_.find(*audience.host_id) : by_host_.end();
  return found == by_host_.end() ? for_other_hosts_[v1::Attach::LOCAL] : found->second;
}

std::vector<WorkerId> Pool::Serving(const Audience& audience, uint64_t start,
                                    size_t others_max) const {
  const auto suits = [&](WorkerId id) {
    return (!audience.needs_python || workers_.at(id).info.runs_python()) &&
           !audience.shunned->contains(id);
  };
  const std::set<WorkerId>& local = OnHost(audience);
  std::vector<WorkerId> serving;
  std::ranges::copy_if(local, std::back_inserter(serving), suits);
  const std::set<WorkerId>& ring = for_other_hosts_[audience.target];
  auto next = ring.lower_bound(WorkerId{start});
  for (size_t seen = 0; seen < ring.size() && others_max > 0; ++seen, ++next) {
    if (next == ring.end()) next = ring.begin();
    if (local.contains(*next) || !suits(*next)) continue;
    serving.push_back(*next);
    --others_max;
  }
  return serving;
}

size_t Pool::OutOfReach(const Audience& audience) const {
  const std::set<WorkerId>& ring = for_other_hosts_[audience.target];
  const auto only_local = [&](WorkerId id) { return !ring.contains(id); };
  return workers_.size() - ring.size() - std::ranges::count_if(OnHost(audience), only_local);
}

}  // namespace headrace::service
