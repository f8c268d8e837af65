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

// Decides how long a worker's task may run before the reader asks another worker too.
//
// A stuck task looks like a slow one, and the same sample may stall any worker. So the timeout is
// at least 4 times the slowest answer so far, and grows with each worker that is asked for the same
// batch: with a worker timeout of 10 s, they get 10, 10, 20 and 40 s.
class StallTimeout {
 public:
  void OnAnswer(Duration computed) { slowest_ = std::max(slowest_, computed); }

  // Whether to give up on a task that has run for `task`. `ticket` is the oldest unanswered one.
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
  TimePoint first_start_;  // The start of the first task that was given up for that ticket.
};

struct WorkerStats {
  std::string address;
  std::vector<std::string> tags;
  Transport transport = Transport::kDirect;
  uint64_t batches = 0;
};

// Keeps a reader's job open on the workers that the dispatcher names, and passes their events to
// the schedule. A worker that is preempted, or has never answered, is dialled again with back-off.
// One that is stuck or cannot see the data loses its work to the others. Any other failure is
// returned, and ends the reader. Not thread-safe.
//
// It also keeps the links to other ranks' workers, which a PeerRouter names. Those are sent no job,
// and whatever goes wrong with one only ends its link.
class Connections {
 public:
  // All of it is borrowed.
  struct Parts {
    Network& network;
    EventLoop& loop;
    Schedule& schedule;
    // For the trainer's next call. Warnings that cannot wait for that are logged instead.
    std::vector<std::string>& warnings;
    bool private_workers = false;  // The workers are local, and see the same files as the trainer.
    Pinning pinning;
  };

  Connections(JobSpec spec, v1::Open open, const Parts& parts, uint64_t seed);

  // The link to the dispatcher is new, so its routes start from an empty set.
  void OnWelcome(Duration timeout);
  void OnRoutes(const v1::Routes& routes);
  Status OnPacket(LinkId link, Packet packet);
  Status OnClosed(LinkId link, const Status& reason);
  void OnTick();
  // See Reader::Reload.
  void Reload(std::optional<JobSpec> spec, const std::string& peer_key);
  // Replaces the set of other ranks' workers. One that has left it stays while it has work.
  void SetForeignWorkers(const std::map<WorkerId, v1::WorkerInfo>& workers, Duration timeout);
  // Those of them whose link has ended since the last call, and why.
  std::vector<std::pair<WorkerId, Status>> TakeLost() { return std::exchange(newly_lost_, {}); }
  bool has_lost() const { return !newly_lost_.empty(); }

  // kNone if the worker is not connected.
  LinkId LinkOf(WorkerId worker) const;
  // The workers that could not load the job or see its data, since the last call.
  std::vector<WorkerId> TakeExcluded() { return std::exchange(newly_excluded_, {}); }

  // The job as the workers have it now. There is none while they should not load it.
  const std::optional<JobSpec>& spec() const { return spec_; }
  const std::string& instance() const { return instance_; }

  size_t listed() const;
  uint64_t crashes() const { return crashes_; }
  // Whether the job is loaded on at least `workers_min` workers and on all that can be reached.
  bool Settled(size_t workers_min) const;
  bool IsReady(WorkerId worker) const { return peers_.contains(worker) && peers_.at(worker).ready; }
  // Completes "waiting for ..." with the worker or the cause that holds up `wait`.
  std::string Explain(const FetchStrategy::Wait& wait) const;
  std::vector<WorkerStats> Stats() const;

 private:
  // The `drop_at` of a worker that is in the dispatcher's current routes.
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
    bool is_foreign = false;      // It is another rank's.
    bool has_answered = false;    // On any link, so its address is right.
    bool is_unreachable = false;  // It has never answered, and the time for that is over.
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
    TimePoint last_useful;     // Its last packet other than a heartbeat.
    TimePoint next_heartbeat;  // To a foreign worker.
    bool loading = false;
    bool ready = false;
    bool draining = false;
    v1::Trace trace;
    v1::Stall stall;  // Its latest report.
    // Set while its work also goes to others: since when, and the first ticket not sent to it.
    std::optional<std::pair<TimePoint, uint64_t>> stalled;
  };

  uint32_t Parallelism(const Peer& peer) const;
  void Add(WorkerId id, const v1::WorkerInfo& info);
  // Adds and moves peers, so that each pin has its processes.
  void PlaceProcesses();
  v1::Header OpenFor(const Peer& peer) const;
  void Dial(Peer& peer);
  Status Handle(Peer& peer, LinkId link, Packet packet);
  Status OnJobState(Peer& peer, const v1::JobState& state);
  void OnReady(Peer& peer);
  Status SendConstantRange(LinkId link, Packet request);
  Status OnLoadFailed(Peer& peer, const Status& fault);
  // Continues without a worker that cannot see the data or load the job.
  void Exclude(Peer& peer, const Status& reason);
  // For a worker fault: excludes the worker and returns false, or else adds its name to `fault`.
  bool CheckFault(Peer& peer, v1::Fault& fault);
  bool IsAnyOwnReady() const;
  bool OthersMayServe(const Peer& peer) const;
  void OnStall(Peer& peer, const v1::Stall& stall);
  // Closes or opens the peer's link, if either is due. False if the peer should be erased.
  bool Maintain(Peer& peer);
  bool MaintainForeign(Peer& peer);
  // Ends the link to a foreign worker. The caller erases the peer.
  void Lose(Peer& peer, const Status& reason);
  bool IsWorthDraining(const Peer& peer) const;
  void Disconnect(Peer& peer, bool crashed);
  // Warns of a worker that reaches the dispatcher but has never answered this reader.
  void CheckAddress(Peer& peer);
  static std::string ExplainStall(const Peer& peer);
  std::string ExplainUnreached(const Peer& peer) const;
  std::string ExplainNoWorkers() const;

  std::optional<JobSpec> spec_;  // None while the workers should not load the job.
  const bool has_host_stages_;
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
  std::vector<WorkerId> newly_excluded_;  // Those that the dispatcher has not been told of.
  std::vector<std::pair<WorkerId, Status>> newly_lost_;
  StallTimeout stall_timeout_;
  bool under_way_ = false;
  int crashes_while_loading_ = 0;  // In a row.
  uint64_t crashes_ = 0;
  int unreachable_ = 0;
  bool warned_of_fallback_ = false;
};

}  // namespace headrace::service
