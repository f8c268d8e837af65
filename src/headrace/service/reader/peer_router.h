#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/service/peer_loader.h"
#include "headrace/service/reader/options.h"

namespace headrace::service {

// Chooses a worker for each lane, among a reader's own and its peers'. It takes the place of the
// dispatcher's leases: every rank has a router, and those that can use the same peers choose alike.
// A pure state machine: call Advance after any events, and at every tick.
//
// Each lane has a home, which is one of the launcher's processes: with 8 of them, lanes 1 and 9 run
// at process 1. So a rank can begin its own lanes before it knows any peer. If a lane's home is
// missing or has failed, the lane goes to another peer by rendezvous hashing with bounded loads.
//
// Every wait for a peer ends after timeout(). A peer that has failed is dialled again with
// back-off, and gets lanes only once it is ready, so that it causes no second wait.
class PeerRouter {
 public:
  struct Routes {
    std::vector<WorkerId> owners;                // For every lane. kNone while its home is awaited.
    std::map<WorkerId, v1::WorkerInfo> workers;  // The peers' workers to be connected to.
    bool has_peers = false;                      // Or still awaits some.
  };

  struct Stats {
    uint32_t peers = 0;       // How many have this job, and have not failed.
    bool is_settled = false;  // The time in which peers are expected is over.
    std::string failure;      // Of one that has failed, if any.
  };

  // `options.self.key` is the job's.
  PeerRouter(PeerOptions options, uint32_t lanes);

  // How long a peer may be missing, loading or silent. The first two count from when this rank's
  // own workers are ready. It grows with the job, whose heartbeats grow with its square.
  Duration timeout() const;

  // Replaces the known loaders, of any key. The processes in `absent` are no longer awaited.
  void SetPeers(std::vector<PeerLoader> loaders, const std::vector<uint32_t>& absent);
  // Starts again without links, for a job whose code may have changed. The present peers are
  // awaited.
  void Rekey(std::string key);
  // The link to a peer's worker has ended. After FailedPrecondition, the peer is not tried again.
  void OnLost(WorkerId worker, const Status& reason, TimePoint now);
  // The routes, if they may have changed.
  std::optional<Routes> Advance(TimePoint now, const std::function<bool(WorkerId)>& is_ready);

  Stats stats() const;

 private:
  struct Member {
    PeerLoader loader;
    Status failure;  // While this is set, it has no lanes.
    TimePoint failed_at;
    Duration retry_delay{};
    bool is_probed = false;  // It has failed, and is being dialled again.
  };

  struct Link {
    uint64_t member = 0;
    TimePoint since;
    bool is_ready = false;
  };

  struct Owner {
    const PeerLoader* loader = nullptr;
    uint32_t worker = 0;
  };

  uint32_t HomeOf(uint32_t lane) const;
  void Await(const std::function<bool(uint32_t process)>& is_expected);
  void Fail(Member& member, const Status& reason, TimePoint now);
  void CheckLinks(TimePoint now, const std::function<bool(WorkerId)>& is_ready);
  void CheckTimers(TimePoint now);
  std::vector<Owner> Assign(bool with_probed) const;
  Routes Route(TimePoint now);

  PeerOptions options_;
  std::vector<PeerLoader> known_;
  std::map<uint64_t, Member> members_;  // Those of `known_` that have this job, by id.
  std::map<WorkerId, Link> links_;
  std::set<uint32_t> awaited_;  // Homes that have not been ready yet.
  std::vector<WorkerId> owners_;
  // Lanes that have waited in vain for a substitute, and so run here until that time.
  std::map<uint32_t, TimePoint> pinned_;
  std::optional<TimePoint> ready_at_;  // Of this rank's own workers.
  bool is_settled_ = false;
  bool is_stale_ = true;
};

}  // namespace headrace::service
