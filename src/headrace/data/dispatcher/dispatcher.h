#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/data/defaults.h"
#include "headrace/data/packet.h"

namespace headrace::data {

// Knows the pool, leases each job's lanes to workers, and tells readers where to read.
// A pure state machine: events and the time go in, effects come out.
//
// It holds no progress. That belongs to the readers, so a job that starts again cannot inherit
// anything from an earlier attempt, and a worker that lost its lease can do no harm.
class Dispatcher {
 public:
  struct Options {
    Duration worker_timeout = kDefaultWorkerTimeout;
  };

  explicit Dispatcher(const Options& options) : options_(options) {}

  Effects OnPacket(LinkId link, const v1::Header& header, TimePoint now);
  Effects OnClosed(LinkId link);
  Effects OnTick(TimePoint now);

 private:
  struct Worker {
    v1::WorkerInfo info;
    TimePoint last_heard;
    size_t lanes = 0;  // Of all jobs.
  };

  struct Job {
    bool Suits(const Worker& worker) const {
      return (!needs_python || worker.info.runs_python()) && !shunned.contains(worker.info.id());
    }

    bool needs_python = false;
    std::vector<LinkId> owners;  // A worker for each lane, or kNone.
    std::set<LinkId> readers;
    std::set<uint64_t> shunned;  // Workers' ids.
  };

  Status Join(LinkId link, const v1::WorkerInfo& info, TimePoint now, Effects& effects);
  Status Attach(LinkId link, const v1::Attach& attach, Effects& effects);
  void Shun(Job& job, uint64_t worker_id, Effects& effects);
  void Forget(LinkId link, const std::string& why, Effects& effects);
  void Expel(LinkId link, const Status& reason, Effects& effects);
  void Lease(LinkId& owner, LinkId worker);
  void Balance(Job& job);
  // Completes `routes` with the job's present state.
  v1::Routes WithLeases(const Job& job, v1::Routes routes) const;
  void Announce(Job& job, const v1::Routes& change, Effects& effects);

  Options options_;
  std::map<LinkId, Worker> workers_;
  std::map<std::string, Job> jobs_;        // By id. A job lives while it has a reader.
  std::map<LinkId, std::string> readers_;  // To the job's id.
};

}  // namespace headrace::data
