#pragma once

#include <map>
#include <optional>
#include <set>

#include "headrace/service/reader/fetch_strategy.h"
#include "headrace/service/reader/lane_follower.h"

namespace headrace::service {

// One reader's lanes of one epoch of an on-demand plan. They are its own: it opens as many as keep
// its workers busy, finds each a worker, and tops up its pieces. Since it keeps each lane's pieces
// and positions, another worker can go on with a lane exactly where one was lost.
class OnDemandLanes {
 public:
  struct Lane {
    bool done() const { return follower.log().end() && resolved == follower.log().known(); }

    LaneFollower follower;
    uint64_t id = 0;  // See v1::Claim.
    WorkerId target = WorkerId::kNone;
    uint64_t resolved = 0;  // Its batches below have slots.
    uint64_t handed = 0;    // Those below have been handed out.
    uint64_t granted = 0;   // Pieces, as are the next three.
    uint64_t reached = 0;
    uint64_t ahead = 0;
    uint64_t asked_at = UINT64_MAX;  // What it had reached at its last ask.
  };

  // Borrows `setting` and `last_number`, which numbers the lanes of all epochs.
  OnDemandLanes(uint64_t epoch, const ReadContext& context, uint32_t& last_number)
      : epoch_(epoch), context_(context), last_number_(last_number) {}

  // How many lanes keep the reader's workers busy.
  static size_t Wanted(const ReadContext& context);

  std::map<uint32_t, Lane>& lanes() { return lanes_; }
  const std::map<uint32_t, Lane>& lanes() const { return lanes_; }
  // Whether all pieces are gone, and each of its batches has a slot.
  bool exhausted() const;
  // The slot of any batch that is known to exist, taking the lanes in turn.
  std::optional<PendingBatch> NextBatch();

  // Gives a worker to each lane without one, after opening more lanes if it `may_open` them.
  void Arrange(bool may_open);
  // Adds the lanes' asks to `claim`.
  void Ask(v1::Claim& claim);
  // `grant` has a range for each ask of `claim`.
  void OnGrant(const v1::Grant& grant, const v1::Claim& claim);
  void OnSplitRequest(Lane& lane, uint64_t reached);
  // Null unless the lane is open.
  Lane* Find(const v1::LaneRef& ref);
  // To be called when a lane's end becomes known.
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
  std::set<uint32_t> exhausted_;          // Copies.
  std::optional<uint64_t> placed_under_;  // The workers' count of changes.
};

}  // namespace headrace::service
