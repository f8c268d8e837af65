#pragma once

#include <map>
#include <memory>
#include <set>
#include <stop_token>

#include "headrace/service/worker/worker_context.h"

namespace headrace::service {

class SplitQueue;

// Runs the lanes of one job that readers follow here. Used on the loop.
class LaneHandler {
 public:
  // Borrows `bench`.
  explicit LaneHandler(const JobContext& context) : context_(context) {}
  LaneHandler(const LaneHandler&) = delete;

  Status Follow(LinkId link, const v1::Open& reader, const v1::Follow& follow);
  void Unfollow(LinkId link, const LaneKey& key);
  void Withdraw(LinkId link);
  // Lets lanes that stopped prefetching go on, if others have freed memory.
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
    std::set<LinkId> told_skips;  // The followers that know them.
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
  // What the cache has of `work`, if that is anything.
  std::optional<LaneResult> ReadCache(const ServedLane& lane, const LaneWork& work) const;
  void WriteCache(const ServedLane& lane, const LaneResult& result);

  const JobContext& context_;
  std::map<LaneKey, LanePtr> lanes_;
};

}  // namespace headrace::service
