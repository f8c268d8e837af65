#include "headrace/service/dispatcher/worker_pool.h"

#include <algorithm>

#include "headrace/service/placement.h"

namespace headrace::service {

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

}  // namespace headrace::service
