#pragma once

#include <memory>
#include <optional>

#include "headrace/data/reader/feed.h"

namespace headrace::data {

// Decides which batches a rank asks of whom and when, and hands them out in order.
// A pure state machine: call Advance after the events, and send what it returns.
//
// Every request names its batches, so asking again after a loss neither drops nor repeats any. The
// batches held and asked for stay within the memory budget, which is all the back-pressure there
// is.
class Schedule {
 public:
  Schedule(const Plan& plan, const Share& share, size_t memory_bytes);

  void OnWorkerReady(WorkerId worker, uint32_t threads);
  void OnWorkerLost(WorkerId worker, bool crashed);
  void OnOwners(const std::vector<WorkerId>& lane_owners) { feed_->OnOwners(lane_owners); }
  Status OnPacket(WorkerId worker, Packet packet);
  Requests Advance();

  // Moves to the start of `epoch`. Keeps what was prefetched if that is next anyway.
  void Restart(uint64_t epoch);
  // Frees the batches that are held. Only Restart makes the schedule usable again.
  void Clear();

  // Whether Take may be called.
  bool Ready() const { return !slots_.queue.empty() && !slots_.queue.front().awaited(); }
  // The next batch, or none at the end of the epoch, which then advances.
  // An error stays in place until Restart.
  StatusOr<std::optional<Output>> Take();
  // Whether enough has been taken for Advance to have something to ask.
  bool WantsAdvance() const { return Room() >= Chunk() || slots_.queue.empty(); }
  Feed::Wait Waiting() const;

  uint64_t epoch() const { return epoch_; }
  uint64_t step() const { return step_; }
  bool failed() const { return failed_; }
  size_t buffered_bytes() const { return buffered_bytes_; }

 private:
  Status OnBatches(const v1::Batches& batches, std::vector<Element> elements);
  void Measure(size_t bytes_max, double nanoseconds_each);
  size_t Affordable() const;
  size_t Chunk() const;
  // Prefetching stops at an error, and at the end of the next epoch.
  bool MayResolve() const { return started_ && !halted_ && resolved_epoch_ - epoch_ <= 1; }
  size_t Room() const;

  std::unique_ptr<Feed> feed_;
  size_t memory_bytes_;
  Workers workers_;
  Slots slots_;
  size_t buffered_bytes_ = 0;

  // The next step to hand out, and the next to resolve.
  uint64_t epoch_ = 0;
  uint64_t step_ = 0;
  uint64_t resolved_epoch_ = 0;
  uint64_t resolved_step_ = 0;
  bool started_ = false;
  bool halted_ = false;  // The last slot is an error.
  bool failed_ = false;  // Take has given an error.
  bool reset_due_ = false;

  // Of recent batches. Zero until one has come.
  size_t batch_bytes_ = 0;
  double batch_nanoseconds_ = 0;
};

}  // namespace headrace::data
