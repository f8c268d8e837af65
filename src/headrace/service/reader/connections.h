#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/rpc/retry.h"
#include "headrace/service/event_loop.h"
#include "headrace/service/reader/job_spec.h"
#include "headrace/service/reader/network.h"
#include "headrace/service/reader/pinned_processes.h"
#include "headrace/service/reader/schedule.h"

namespace headrace::service {

// Says how long a worker's task may run before a reader asks others for its work too.
//
// A stuck task cannot be told from a slow one, and the sample may hold up whoever computes it. So
// the patience is several times the slowest answer so far, and each further worker that is asked
// for the same batch gets as long as all before it together.
class StallTimeout {
 public:
  void OnAnswer(Duration computed) { slowest_ = std::max(slowest_, computed); }

  // Whether to give up on a task that has run for `task`. `ticket` is the reader's first that has
  // no answer.
  bool GiveUp(Duration task, Duration worker_timeout, uint64_t ticket, TimePoint now) {
    const TimePoint start = now - task;
    const Duration earlier = ticket == ticket_ ? start - first_start_ : Duration();
    if (task < std::max({worker_timeout, 4 * slowest_, earlier})) return false;
    if (std::exchange(ticket_, ticket) != ticket) first_start_ = start;
    return true;
  }

 private:
  Duration slowest_{};
  std::optional<uint64_t> ticket_;
  TimePoint first_start_;  // Of the first task that was given up while that ticket had no answer.
};

struct WorkerStats {
  std::string address;
  std::vector<std::string> tags;
  Transport transport = Transport::kDirect;
  uint64_t batches = 0;
};

// Keeps a reader's job open on the workers that the dispatcher names, and tells the schedule what
// happens. A worker that is preempted, or has yet to answer, is dialled again, with back-off. One
// that is stuck, or cannot see the data, is left for the others. Any other failure is returned, and
// ends the reader. Not thread-safe.
class Connections {
 public:
  // All of it is borrowed.
  struct Parts {
    Network& network;
    EventLoop& loop;
    Schedule& schedule;
    std::vector<std::string>& warnings;
    bool private_workers = false;  // They all see what the trainer does.
    Pinning pinning;
  };

  Connections(JobSpec spec, v1::Open open, const Parts& parts, uint64_t seed);

  // The dispatcher's routes start again from none.
  void OnWelcome(Duration timeout);
  void OnRoutes(const v1::Routes& routes);
  Status OnPacket(LinkId link, Packet packet);
  Status OnClosed(LinkId link, const Status& reason);
  void OnTick();
  // See Reader::Reload.
  void Reload(std::optional<JobSpec> spec);

  // kNone for a worker that has none.
  LinkId LinkOf(WorkerId worker) const;
  // The workers that could not load the job or see its data, since the last call.
  std::vector<WorkerId> TakeExcluded() { return std::exchange(newly_excluded_, {}); }

  size_t listed() const;
  uint64_t crashes() const { return crashes_; }
  // Whether the job is loaded on at least `workers_min` workers and on all that can be reached.
  bool Settled(size_t workers_min) const;
  bool IsReady(WorkerId worker) const { return peers_.contains(worker) && peers_.at(worker).ready; }
  // Who or what keeps `wait` from ending, as in "waiting for ...".
  std::string Explain(const FetchStrategy::Wait& wait) const;
  std::vector<WorkerStats> Stats() const;

 private:
  static constexpr TimePoint kListed = TimePoint::max();

  // A worker, or one pinned process on it.
  struct Peer {
    std::string Name() const { return "worker " + info.address(); }

    WorkerId id;
    v1::WorkerInfo info;
    Transport transport;
    rpc::Backoff backoff;
    bool joined_late = false;  // It joined when the job was under way.
    TimePoint listed_at;
    bool has_answered = false;    // On any link. So its address is right.
    bool is_unreachable = false;  // It has not, for too long.
    TimePoint drop_at = kListed;
    uint64_t batches = 0;
    bool reached_process = false;
    int failed_dials = 0;  // In a row.
    Status failure;        // Why the last link closed, until another works.
    Status shared_memory_failure;

    // The rest is about its present link.
    LinkId link = LinkId::kNone;
    LinkId process_link = LinkId::kNone;  // To the job's process, if that is on this host.
    Duration timeout{};
    TimePoint last_heard;
    TimePoint last_useful;  // Heartbeats aside.
    bool loading = false;
    bool ready = false;
    bool draining = false;
    v1::Trace trace;
    v1::Stall stall;  // Its latest report.
    // Set while its work goes to others too: since when, and the first ticket that it never had.
    std::optional<std::pair<TimePoint, uint64_t>> stalled;
  };

  uint32_t Parallelism(const Peer& peer) const;
  void Add(WorkerId id, const v1::WorkerInfo& info);
  // Gives each pin its processes.
  void PlaceProcesses();
  Status OnJobState(Peer& peer, const v1::JobState& state);
  void OnReady(Peer& peer);
  Status SendConstantRange(LinkId link, Packet request);
  Status OnLoadFailed(Peer& peer, const Status& fault);
  // Goes on without a worker that cannot see the data or load the job.
  void Exclude(Peer& peer, const Status& reason);
  // False if it has been shunned. Otherwise a fault of its own gets its name.
  bool CheckFault(Peer& peer, v1::Fault& fault);
  bool OthersMayServe(const Peer& peer) const;
  void OnStall(Peer& peer, const v1::Stall& stall);
  // Closes or opens its link, if either is due. False if the peer is to be forgotten.
  bool Maintain(Peer& peer);
  bool IsWorthDraining(const Peer& peer) const;
  void Disconnect(Peer& peer, bool crashed);
  // Warns of a worker that the dispatcher hears from and this reader never has.
  void CheckAddress(Peer& peer);
  static std::string ExplainStall(const Peer& peer);
  std::string ExplainUnreached(const Peer& peer) const;
  std::string ExplainNoWorkers() const;

  std::optional<JobSpec> spec_;  // None while the workers are not to have the job.
  const bool has_host_code_;
  std::string instance_;
  uint64_t reloads_ = 0;
  v1::Header open_;
  Parts parts_;
  Random random_;
  Duration timeout_{};
  uint32_t pool_size_ = 0;
  uint32_t out_of_reach_ = 0;

  PinnedProcesses pinned_;
  std::map<WorkerId, Peer> peers_;
  std::map<LinkId, WorkerId> links_;
  std::set<WorkerId> excluded_;
  std::vector<WorkerId> newly_excluded_;  // Those of them that the dispatcher is yet to be told of.
  StallTimeout stall_timeout_;
  bool under_way_ = false;
  int crashes_while_loading_ = 0;  // In a row.
  uint64_t crashes_ = 0;
  int unreachable_ = 0;
  bool warned_of_fallback_ = false;
};

}  // namespace headrace::service
