#pragma once

#include <map>
#include <memory>
#include <set>
#include <stop_token>

#include "headrace/service/worker/worker_context.h"

namespace headrace::service {

class SplitQueue;

// Answers one job's v1::Follow requests, and runs those lanes. Used on the event loop.
class LaneHandler {
 public:
  // Borrows `context`.
  explicit LaneHandler(const JobContext& context) : context_(context) {}
  LaneHandler(const LaneHandler&) = delete;

  Status Follow(LinkId link, const v1::Open& reader, const v1::Follow& follow);
  void Unfollow(LinkId link, const LaneKey& key);
  void Withdraw(LinkId link);
  // Resumes prefetching in lanes that had stopped, if other lanes have freed memory.
  void OnTick();

 private:
  struct ServedLane {
    ServedLane(const v1::LaneRef& lane, MemoryBudget& budget) : ref(lane), cache(lane, budget) {}
    ~ServedLane() { stop.request_stop(); }

    v1::LaneRef ref;
    LaneCache cache;
    std::shared_ptr<LaneRunner> runner;
    std::shared_ptr<SplitQueue> splits;  // If the plan is on demand.
    uint64_t told_reached = 0;
    v1::Skips skips;
    std::set<LinkId> told_skips;  // The followers that have the current `skips`.
    std::stop_source stop;
    bool busy = false;
  };
  using LanePtr = std::shared_ptr<ServedLane>;

  LanePtr Open(const v1::LaneRef& ref);
  void Serve(const LanePtr& lane);
  void RequestSplits(ServedLane& lane);
  static void NoteSkips(ServedLane& lane, const LaneResult& result);
  void TellSkips(ServedLane& lane);
  void Compute(const LanePtr& lane, LaneWork work);
  // For share=True: the first batches of `work` that the BatchCache has, if any.
  std::optional<LaneResult> ReadCache(const ServedLane& lane, const LaneWork& work) const;
  void WriteCache(const ServedLane& lane, const LaneResult& result);

  const JobContext& context_;
  std::map<LaneKey, LanePtr> lanes_;
};

}  // namespace headrace::service
