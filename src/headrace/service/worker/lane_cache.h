#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "headrace/service/lane_log.h"
#include "headrace/service/worker/lane_work.h"

namespace headrace::service {

// One lane's log and batches at a worker, for all of its readers. It decides what to compute next.
//
// Each batch is computed once, and kept until every rank has passed it. Once half of the memory
// budget is used, a batch is dropped as soon as it has been sent. When all is used, prefetching
// stops, and readers that need more evict the batches that they have left behind. An evicted batch
// is computed again from its position in the log.
//
// Readers that are far apart have separate segments of the log. Those take turns, so no reader
// waits for another, and they join when one reaches the next.
class LaneCache {
 public:
  struct Request {
    LinkId link = LinkId::kNone;
    uint64_t ticket = 0;
  };

  struct Delivery {
    Request request;
    StatusOr<LaneResult::Batch> batch;
  };

  struct End {
    uint64_t index = 0;
    Status status;
  };

  // Borrows `budget`.
  LaneCache(uint32_t lane, MemoryBudget& budget) : lane_(lane), budget_(budget) {}
  LaneCache(const LaneCache&) = delete;
  ~LaneCache() { Evict(0, UINT64_MAX); }

  // Makes the log cover `index`. False if it has another position before that batch.
  bool Begin(uint64_t index, std::string_view packed_position);
  // The part of the log that covers `index`, which must be covered.
  const LaneLog& LogAt(uint64_t index) const { return segments_[SegmentAt(index)].log; }
  const std::optional<End>& end() const { return end_; }
  // From the log's first batch to its last, with any gaps.
  uint64_t span() const;

  // Raises the bounds of the segment that covers `index`. See v1::Follow.
  void Ask(uint64_t index, uint64_t floor, uint64_t need, uint64_t through);
  // Delivers the batch once it is there. The log must cover it, or have been asked to reach it.
  void Want(uint64_t index, Request request);
  // Answers with an error: the reader knows the lane to have other batches.
  void Refuse(Request request, uint64_t index) {
    deliveries_.push_back({request, ReplayDiffers(lane_, index)});
  }
  void Withdraw(LinkId link);
  void Add(LaneResult result);
  std::vector<Delivery> TakeDeliveries() { return std::exchange(deliveries_, {}); }

  // `low` is the lowest batch that any reader may still ask for. Sets `lacks_room` if it would
  // prefetch but for the budget.
  std::optional<LaneWork> NextWork(uint64_t low, bool& lacks_room);

  // Frees the batches from `first` up to `end`.
  void Evict(uint64_t first, uint64_t end);
  // Frees the oldest batches below `end`, until the budget has room.
  void EvictForRoom(uint64_t end);
  // These free the log as well, except where a batch is still wanted.
  void ForgetBelow(uint64_t index);
  void ForgetBetween(uint64_t first, uint64_t end);

 private:
  struct Segment {
    LaneLog log;
    // The highest of its readers' bounds.
    uint64_t floor = 0;
    uint64_t need = 0;
    uint64_t through = 0;
    // When it was last extended, and when an evicted batch was last computed again.
    uint64_t extended_at = 0;
    uint64_t repaired_at = 0;
  };

  struct Cached {
    LaneResult::Batch batch;
    size_t bytes = 0;
    bool is_recomputed = false;
  };

  // The last one that begins at or before `index`, or else the first.
  size_t SegmentAt(uint64_t index) const;
  void Add(uint64_t index, LaneResult::Batch batch);
  void JoinNext(size_t place);
  void SetEnd(uint64_t index, Status status);
  void Deliver(uint64_t index);
  void Fail(uint64_t first, uint64_t end, const Status& error);
  std::optional<LaneWork> Extension(const Segment& segment, uint64_t low, bool& lacks_room);

  const uint32_t lane_;
  MemoryBudget& budget_;
  std::vector<Segment> segments_;       // In order, with a gap between any two.
  std::map<uint64_t, Cached> batches_;  // The log has each of these.
  std::multimap<uint64_t, Request> wanted_;
  std::vector<Delivery> deliveries_;
  std::optional<End> end_;
  uint64_t results_ = 0;
};

}  // namespace headrace::service
