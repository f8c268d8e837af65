#pragma once

#include <memory>
#include <optional>

#include "headrace/service/worker/lane_table.h"
#include "headrace/service/worker/worker_context.h"

namespace headrace::service {

// Answers one job's v1::Follow requests, and runs those lanes. Used on the event loop.
class LaneHandler {
 public:
  // Borrows `context`.
  explicit LaneHandler(const JobContext& context) : context_(context), table_(*context.budget) {}
  LaneHandler(const LaneHandler&) = delete;

  Status Follow(LinkId link, const v1::Open& reader, const v1::Follow& follow);
  void Withdraw(LinkId link);
  // Also resumes prefetching in lanes that had stopped, if other jobs have freed memory.
  void OnTick();

 private:
  using LanePtr = LaneTable::LanePtr;

  LaneTask& TaskOf(const LanePtr& lane);
  Status AddSplits(const v1::Follow::Settings& settings);
  void RequestSplits(const FollowedLane& lane);
  void Serve();
  void Compute(const LanePtr& lane, LaneWork work);
  // For share=True: the first batches of `work` that the BatchCache has, if any.
  std::optional<LaneResult> ReadCache(const FollowedLane& lane, const LaneWork& work) const;
  void WriteCache(const FollowedLane& lane, const LaneResult& result);

  const JobContext& context_;
  LaneTable table_;
};

}  // namespace headrace::service
