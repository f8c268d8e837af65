#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "headrace/service/defaults.h"
#include "headrace/service/dispatcher/rank_liveness.h"
#include "headrace/service/dispatcher/split_assigner.h"
#include "headrace/service/dispatcher/worker_pool.h"
#include "headrace/service/monitor/monitor.h"

namespace headrace::service {

// Tracks the pool of workers, leases each job's lanes to them, and tells readers where to read. A
// pure state machine: events and the time go in, decisions come out.
//
// Readers own the progress of ordered jobs. So a restarted job inherits nothing from an earlier
// attempt, and a worker that has lost its lease does no harm. Only the SplitAssigner has state that
// reconnecting peers cannot rebuild, and only that is journaled.
class Dispatcher {
 public:
  struct Options {
    Duration worker_timeout = kDefaultWorkerTimeout;  // For readers too.
    Duration job_timeout = kDefaultJobTimeout;
    v1::DeploymentMode mode = v1::HYBRID;
    bool counts_threads = false;  // See Monitor.
  };

  explicit Dispatcher(const Options& options)
      : options_(options), assigner_(options.job_timeout), monitor_(options.counts_threads) {}

  Status Recover(const Records& records, TimePoint now);
  Records Snapshot() const { return assigner_.Snapshot(); }

  // For an adapter, whose jobs lease lanes from the same pool.
  WorkerPool& pool() { return pool_; }
  WorkerId WorkerAt(LinkId link) const {
    return workers_.contains(link) ? workers_.at(link) : WorkerId::kNone;
  }

  Monitor& monitor() { return monitor_; }
  void Describe(v1::PoolStatus& status) const;

  Decision OnPacket(LinkId link, const v1::Header& header, TimePoint now);
  Decision OnClosed(LinkId link, TimePoint now);
  // Sends readers their new routes, so that all changes within one tick cost one message each.
  Decision OnTick(TimePoint now);

 private:
  struct Job {
    Job(const v1::Attach& attach, WorkerPool& pool)
        : needs_python(attach.needs_python()), leases(attach.lanes(), pool) {}

    bool needs_python;
    Leases leases;
    // The leases as readers are told them. A reader's routes are checked without visiting each
    // lane.
    std::vector<WorkerId> owners;
    std::set<WorkerId> holders;
    uint64_t owners_version = 0;
    std::set<LinkId> readers;
    std::set<WorkerId> excluded;
    bool stale = false;  // Its readers' routes may have changed.
  };

  struct Reader {
    v1::Attach attach;  // With its target resolved.
    // The routes that it was last sent.
    std::vector<WorkerId> workers;  // Sorted.
    uint64_t owners_version = 0;
    std::set<WorkerId> unusable;  // The holders whose leases it was not told of.
  };

  Status Handle(LinkId link, const v1::Header& header, TimePoint now, Decision& decision);
  Status Join(LinkId link, const v1::WorkerInfo& info, TimePoint now, Decision& decision);
  Status Attach(LinkId link, const v1::Attach& attach, TimePoint now, Decision& decision);
  void OnHeartbeat(LinkId link, const v1::Heartbeat& heartbeat, Effects& effects);
  void Welcome(LinkId link, TimePoint now, Effects& effects);
  void Forget(LinkId link, const std::string& why, TimePoint now, Effects& effects);
  // Forgets the links that the decision closes.
  Decision ForgetClosed(Decision decision, TimePoint now);
  void Lease(Job& job);
  void Route(const Job& job, LinkId link, Effects& effects);

  Options options_;
  WorkerPool pool_;
  SplitAssigner assigner_;
  RankLiveness rank_liveness_;
  Monitor monitor_;
  std::map<LinkId, TimePoint> last_heard_;
  std::map<LinkId, WorkerId> workers_;
  std::map<LinkId, Reader> readers_;
  std::map<std::string, Job> jobs_;  // By id. A job lives while it has a reader.
};

}  // namespace headrace::service
