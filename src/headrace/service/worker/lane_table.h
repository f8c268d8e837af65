#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "headrace/service/worker/followed_lane.h"

namespace headrace::service {

// One job's lanes at a worker, and the readers that follow them. A pure state machine: call Serve
// after any events.
//
// A reader gets one report for all its lanes, once they all have what is due. So the number of
// messages follows the number of batches, and not that times the number of ranks.
class LaneTable {
 public:
  using LanePtr = std::shared_ptr<FollowedLane>;

  struct Work {
    LanePtr lane;
    LaneWork work;
  };

  // Borrows `budget`.
  explicit LaneTable(MemoryBudget& budget) : budget_(budget) {}
  LaneTable(const LaneTable&) = delete;
  ~LaneTable();

  // `lanes` is how many the job has. After an error, the link must be withdrawn.
  Status Follow(LinkId link, const v1::Open& reader, const v1::Follow& follow, uint32_t lanes);
  void Withdraw(LinkId link);
  // Answers the lane's Work. A lane has one at a time.
  void Add(const FollowedLane& lane, LaneResult result);
  void OnTick();
  // Sends what can be sent, and returns what to compute.
  std::vector<Work> Serve(Effects& effects);

  // Null unless it is followed.
  LanePtr Find(const v1::LaneRef& ref) const;

 private:
  struct Entry {
    LanePtr lane;
    std::optional<size_t> reserved;  // While it is computed: the bytes set aside for the result.
    bool is_changed = false;
    bool waits_for_room = false;
    bool is_idle = false;     // It is in `idle_`.
    uint64_t idle_until = 0;  // With no subscription: the tick at which it is closed.
  };

  Status Configure(Subscriber& subscriber, const v1::Open& reader,
                   const v1::Follow::Settings& settings, uint32_t lanes);
  void Unsubscribe(Subscription& subscription);
  void Close(const LaneKey& key);
  void CloseIdle();
  void Touch(const FollowedLane& lane);
  void ServeLane(const LaneKey& key, Entry& entry, std::vector<Work>& work);
  void Deliver(LaneCache::Delivery delivery);
  // With `all`, also of the lanes that do not yet have what is due.
  void Report(Subscriber& subscriber, bool all, Effects& effects);

  MemoryBudget& budget_;
  std::vector<LinkId> owed_;
  std::map<LaneKey, Entry> lanes_;
  std::map<LinkId, Subscriber> subscribers_;
  std::vector<LaneKey> changed_;
  std::deque<LaneKey> waiting_for_room_;
  std::deque<LaneKey> idle_;  // Oldest first.
  std::vector<LinkId> overdue_;
  LinkId last_overdue_ = LinkId::kNone;
  uint64_t ticks_ = 0;

  struct Reply {
    Packet packet;
    size_t bytes = 0;
  };
  std::map<LinkId, std::vector<Reply>> replies_;  // The batches to send.

  size_t batch_bytes_ = 0;  // The largest of the recent batches.
  uint64_t longest_task_ns_ = 0;
};

}  // namespace headrace::service
