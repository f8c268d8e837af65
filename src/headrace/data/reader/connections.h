#pragma once

#include <map>
#include <string>
#include <vector>

#include "headrace/data/reader/job_spec.h"
#include "headrace/data/reader/network.h"
#include "headrace/data/reader/schedule.h"
#include "headrace/data/switchboard.h"
#include "headrace/rpc/retry.h"

namespace headrace::data {

struct WorkerStats {
  std::string address;
  Transport transport = Transport::kDirect;
  uint64_t batches = 0;
};

// Keeps a reader attached to its dispatcher, and its job open on the workers that the dispatcher
// names. Tells the schedule what happens. A preempted peer is dialled again, with back-off; any
// other failure is returned, and ends the reader. Not thread-safe. Borrows all that it is given.
class Connections {
 public:
  Connections(JobSpec spec, const v1::Attach& attach, const v1::Open& open, Network& network,
              Switchboard& board, Schedule& schedule);

  Status OnPacket(LinkId link, Packet packet, TimePoint now);
  Status OnClosed(LinkId link, const Status& reason, TimePoint now);
  // Dials whatever is due.
  void Redial(TimePoint now);
  // The packets that carry the schedule's requests.
  Effects Route(Requests requests) const;

  // Whether the dispatcher has ever answered.
  bool reached() const { return reached_; }
  // Whether the job is loaded on at least `workers_min` workers and on all that can be reached.
  bool Settled(size_t workers_min) const;
  // Who or what keeps `wait` from ending, as in "waiting for ...".
  std::string Explain(const Feed::Wait& wait) const;
  std::vector<WorkerStats> Stats() const;
  std::vector<std::string> TakeWarnings() { return std::exchange(warnings_, {}); }

 private:
  static constexpr TimePoint kListed = TimePoint::max();

  struct Peer {
    std::string Name() const { return "worker " + info.address(); }

    v1::WorkerInfo info;
    Transport transport;
    rpc::Backoff backoff;
    bool is_newcomer = false;  // It joined when the job was under way.
    LinkId link = LinkId::kNone;
    TimePoint drop_at = kListed;
    bool loading = false;
    bool ready = false;
    uint64_t batches = 0;
    Status failure;  // Why the last link closed, until another works.
    Status shared_memory_failure;
  };

  void OnRoutes(const v1::Routes& routes, TimePoint now);
  Status OnJobState(Peer& peer, const v1::JobState& state);
  Status OnLoadFailed(Peer& peer, const Status& fault);
  Status OnWorkerClosed(Peer& peer, const Status& reason, TimePoint now);
  void Disconnect(Peer& peer, bool crashed);
  void WarnOfIdleWorkers();

  Packet job_;
  Packet attach_;
  Packet open_;
  Network& network_;
  Switchboard& board_;
  Schedule& schedule_;

  LinkId dispatcher_ = LinkId::kNone;
  rpc::Backoff backoff_{Entropy()};
  bool attached_ = false;
  bool reached_ = false;
  Status dispatcher_failure_;
  uint32_t unsuitable_workers_ = 0;

  std::map<WorkerId, Peer> peers_;
  std::map<LinkId, WorkerId> links_;
  bool under_way_ = false;
  int crashes_while_loading_ = 0;  // In a row.
  bool warned_of_fallback_ = false;
  bool warned_of_idle_workers_ = false;
  std::vector<std::string> warnings_;
};

}  // namespace headrace::data
