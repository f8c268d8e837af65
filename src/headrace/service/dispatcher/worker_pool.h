#pragma once

#include <array>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/service/packet.h"

namespace headrace::service {

// The workers that have joined a dispatcher.
class WorkerPool {
 public:
  struct Worker {
    v1::WorkerInfo info;
    LinkId link = LinkId::kNone;
    size_t lanes = 0;  // Its leased lanes, over all jobs.
  };

  // Which workers suit a reader, or all readers of a job.
  struct Filter {
    v1::Attach::Target target = v1::Attach::ANY;  // See ResolveTarget.
    const std::string* host_id = nullptr;         // Null if the readers are on several hosts.
    bool needs_python = false;
    const std::set<WorkerId>* excluded = nullptr;
  };

  // `on_leaving` is called just before a worker is removed.
  void SetOnLeaving(std::function<void(WorkerId)> on_leaving) {
    on_leaving_ = std::move(on_leaving);
  }

  void Add(const v1::WorkerInfo& info, LinkId link);
  void Remove(WorkerId id);
  Worker* Find(WorkerId id);
  size_t size() const { return workers_.size(); }

  // The suitable workers on the readers' host, and up to `others_max` on other hosts. Those are
  // taken from a ring of ids, beginning at `start`, so a change of the pool changes few of them.
  std::vector<WorkerId> Serving(const Filter& filter, uint64_t start, size_t others_max) const;
  // How many workers the filter's target rules out.
  size_t OutOfReach(const Filter& filter) const;

 private:
  const std::set<WorkerId>& OnHost(const Filter& filter) const;

  std::function<void(WorkerId)> on_leaving_;
  std::map<WorkerId, Worker> workers_;
  std::map<std::string, std::set<WorkerId>> by_host_;
  std::array<std::set<WorkerId>, v1::Attach::Target_ARRAYSIZE> for_other_hosts_;  // By target.
};

// Which worker runs each lane of one job. Also updates the workers' lane counts in the pool.
class Leases {
 public:
  // Borrows `pool`.
  Leases(uint32_t lanes, WorkerPool& pool) : pool_(pool), owners_(lanes, WorkerId::kNone) {}
  Leases(const Leases&) = delete;
  ~Leases();

  // kNone where a lane has no worker.
  const std::vector<WorkerId>& owners() const { return owners_; }

  // The worker must be in the pool.
  void Give(uint32_t lane, WorkerId worker) { Assign(owners_[lane], worker); }
  // To be called before the worker leaves the pool.
  void Revoke(WorkerId worker);
  // For the next minute, each lane on this straggler counts as `factor` lanes.
  void Penalize(WorkerId worker, double factor, TimePoint now);
  // Returns whether any penalty has expired.
  bool ExpirePenalties(TimePoint now);
  // Evens out the load on `workers` with the fewest moves, since a moved lane reads its shuffle
  // window again. Of 4 lanes on 2 workers, one with a penalty of 3 keeps 1.
  void Balance(const std::vector<WorkerId>& workers);

 private:
  struct Penalty {
    double factor = 1;
    TimePoint until;
  };

  void Assign(WorkerId& owner, WorkerId worker);

  WorkerPool& pool_;
  std::vector<WorkerId> owners_;
  std::map<WorkerId, Penalty> penalties_;
};

}  // namespace headrace::service
