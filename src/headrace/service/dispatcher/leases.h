#pragma once

#include <map>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/service/dispatcher/worker_pool.h"

namespace headrace::service {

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
