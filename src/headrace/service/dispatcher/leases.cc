#include "headrace/service/dispatcher/leases.h"

#include <algorithm>
#include <tuple>

namespace headrace::service {
namespace {

// A straggler that has lost all its lanes is no longer measured, so it is tried again after this.
constexpr Duration kPenaltyTime = std::chrono::seconds(60);

}  // namespace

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
