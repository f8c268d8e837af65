#pragma once

#include <map>
#include <optional>
#include <set>

#include "headrace/service/reader/fetch_strategy.h"
#include "headrace/service/reader/lane_follower.h"

namespace headrace::service {

// One reader's private lanes for one epoch of an on-demand plan. It opens enough lanes to keep the
// workers busy, places each on a worker, and asks for more splits as they run low. The reader keeps
// each lane's splits and positions, so another worker can continue exactly where one was lost.
class OnDemandLanes {
 public:
  struct Lane {
    bool done() const { return follower.end() && resolved == follower.log().known(); }

    LaneFollower follower;
    uint64_t id = 0;  // See v1::Claim.
    WorkerId target = WorkerId::kNone;
    uint64_t resolved = 0;  // Batches below this index are in the BatchQueue or handed out.
    uint64_t handed = 0;    // Batches below this index have been handed out.
    uint64_t granted = 0;   // How many splits it has been given.
    uint64_t reached = 0;   // How many splits its worker has needed so far.
    uint64_t ahead = 0;     // How many more it wants in reserve.
    uint64_t asked_at = UINT64_MAX;  // The value of `reached` at its last ask.
  };

  // Borrows `context` and `last_number`, which numbers the lanes of all epochs.
  OnDemandLanes(uint64_t epoch, const ReadContext& context, uint32_t& last_number)
      : epoch_(epoch), context_(context), last_number_(last_number) {}

  // How many lanes keep the reader's workers busy.
  static size_t Wanted(const ReadContext& context);

  std::map<uint32_t, Lane>& lanes() { return lanes_; }
  const std::map<uint32_t, Lane>& lanes() const { return lanes_; }
  // Whether no splits are left, and all batches have been resolved.
  bool exhausted() const;
  // The next batch that is known to exist, from the lanes in round-robin order.
  std::optional<PendingBatch> NextBatch();

  // Opens more lanes if `may_open`, and gives each lane a worker.
  void Arrange(bool may_open);
  // Adds the lanes' asks to `claim`.
  void Ask(v1::Claim& claim);
  // `grant` has a range for each ask of `claim`.
  void OnGrant(const v1::Grant& grant, const v1::Claim& claim);
  void OnSplitRequest(Lane& lane, uint64_t reached);
  // Null unless the lane is open.
  Lane* Find(const v1::LaneRef& ref);
  // Call it when a lane's end becomes known.
  void OnEnd(const Lane& lane);

 private:
  bool WholeCopies() const { return context_.division.sharding() == v1::Division::OFF; }
  Lane& Open(uint32_t copy, LaneLog log);
  void Place();
  void CloseExhausted();

  uint64_t epoch_;
  const ReadContext& context_;
  uint32_t& last_number_;
  std::map<uint32_t, Lane> lanes_;
  uint32_t last_resolved_ = 0;
  uint32_t copies_ = 0;
  std::set<uint32_t> exhausted_;          // The copies that have no splits left.
  std::optional<uint64_t> placed_under_;  // Workers::changes at the last placement.
};

}  // namespace headrace::service
