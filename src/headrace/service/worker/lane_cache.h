#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "headrace/service/packet.h"

namespace headrace::service {

// The bytes that all of a worker's lanes hold.
struct MemoryBudget {
  bool HasRoom() const { return used < limit; }

  size_t limit = 0;
  size_t used = 0;
};

// Consecutive batches of a lane to compute.
struct LaneWork {
  uint64_t first = 0;
  Position position;  // Before `first`.
  uint64_t count_max = 1;
  size_t bytes_max = 0;  // No further batch is begun once the result has this many.
};

// The result of a LaneWork: at least one batch or the end, unless the lane is waiting for a split.
struct LaneResult {
  struct Batch {
    Output output;
    Position after;
    uint64_t compute_ns = 0;
  };

  uint64_t first = 0;
  std::vector<Batch> batches;
  std::optional<Status> end;  // Set if the lane ends here: OK, or the error that ended it.
  Skips skips;
};

// Appends the batch to a v1::Batches reply.
void AddBatch(Packet& packet, uint64_t ticket, const LaneResult::Batch& batch);

// Serves one lane of one epoch to the readers that follow it. A pure state machine.
//
// Each batch is computed once, and kept until every rank has passed it. When the memory budget is
// full, prefetching stops, and a reader that needs more evicts the batches that it has passed. An
// evicted batch is computed again from its position for any slower reader. Followers at different
// positions take turns, so no reader waits for another.
class LaneCache {
 public:
  // Borrows `budget`.
  LaneCache(v1::LaneRef lane, MemoryBudget& budget) : lane_(std::move(lane)), budget_(budget) {}
  LaneCache(const LaneCache&) = delete;
  ~LaneCache() { EvictBelow(UINT64_MAX, /*only_for_room=*/false); }

  Status Follow(LinkId link, const v1::Open& reader, const v1::Follow& follow);
  void Unfollow(LinkId link) { followers_.erase(link); }
  bool followed() const { return !followers_.empty(); }
  // The followers, or those of them that want the lane traced.
  std::vector<LinkId> Followers(bool tracing_only) const;

  void Add(LaneResult result);
  // Sends what can be sent, and returns what to compute next. Called after each of the above.
  std::optional<LaneWork> Serve(Effects& effects);

 private:
  struct Follower {
    // Batches below this index have been reported to it.
    uint64_t reported() const { return base + positions.size() - 1; }
    const Position& Before(uint64_t index) const { return positions[index - base]; }
    // The lowest batch that it may still be sent.
    uint64_t low() const { return wanted.empty() ? floor : std::min(floor, wanted.begin()->first); }

    uint64_t base = 0;
    std::deque<Position> positions;  // Before batch `base`, `base` + 1, ...
    uint64_t floor = 0;
    uint64_t need = 0;
    uint64_t through = 0;
    std::map<uint64_t, uint64_t> wanted;  // From index to ticket.
    bool told_end = false;
    bool traces = false;
    uint64_t last_turn = 0;  // When work was last done for it.
  };

  struct End {
    uint64_t index = 0;
    Status status;
  };

  void Report(LinkId link, Follower& follower, Effects& effects);
  void Deliver(LinkId link, Follower& follower, Effects& effects);
  std::optional<LaneWork> WorkFor(const Follower& follower);
  void EvictBelow(uint64_t index, bool only_for_room);

  v1::LaneRef lane_;
  MemoryBudget& budget_;
  std::map<LinkId, Follower> followers_;
  std::set<uint32_t> ranks_seen_;
  uint32_t ranks_ = 1;
  uint64_t turns_ = 0;
  std::map<uint64_t, LaneResult::Batch> batches_;
  std::optional<End> end_;
};

}  // namespace headrace::service
