#pragma once

#include <map>
#include <memory>
#include <vector>

#include "headrace/service/worker/lane_cache.h"

namespace headrace::service {

class FollowedLane;
struct LaneTask;
struct Subscriber;

// One reader's subscription to one lane. See v1::Follow.
struct Subscription {
  Subscriber* reader = nullptr;
  uint64_t id = 0;
  FollowedLane* lane = nullptr;
  bool traces = false;
  bool eager = false;

  // Only its lane changes the rest.
  uint64_t floor = 0;
  uint64_t need = 0;
  uint64_t due = 0;
  uint64_t through = 0;
  uint64_t reported = 0;  // The batches below this have been reported.
  uint64_t low = 0;       // The lowest batch that it may still ask for, or be told of.
  uint64_t wake_at = 0;   // If not zero, it is reviewed once the log has this many batches.
  size_t place = 0;       // Among the lane's subscriptions.
  size_t wake_place = 0;  // Among those with the same `wake_at`.
  uint64_t told_skips = 0;
  int told_errors = 0;
  bool told_end = false;
  bool differs = false;    // It began at a position that the lane does not have.
  bool is_late = false;    // The reader's next report waits for it.
  bool is_listed = false;  // It is in the reader's `news`.
};

// A reader, with what it has yet to be told of all its lanes.
struct Subscriber {
  bool IsOwedReport() const { return has_eager_news || (has_due_news && late == 0); }

  LinkId link = LinkId::kNone;
  std::map<uint64_t, Subscription> subscriptions;
  std::vector<uint64_t> news;  // The ids of subscriptions with something to report.
  size_t late = 0;
  bool has_due_news = false;
  bool has_eager_news = false;
  bool is_queued = false;  // It is in the list of readers that may be owed a report.
};

// One lane at a worker, with its subscriptions. No event takes longer because there are many of
// those: it finds the lowest floor from counts, and looks only at subscriptions that wait for a
// batch that has come.
class FollowedLane {
 public:
  // Borrows `budget` and `owed`, to which it adds each reader that is owed a report. A rank that is
  // `slack` batches behind the others, or has yet to come, still shares their log.
  FollowedLane(v1::LaneRef ref, MemoryBudget& budget, uint64_t slack, std::vector<LinkId>& owed)
      : ref_(std::move(ref)),
        budget_(budget),
        slack_(slack),
        owed_(owed),
        cache_(ref_.lane(), budget) {}
  FollowedLane(const FollowedLane&) = delete;

  const v1::LaneRef& ref() const { return ref_; }
  LaneCache& cache() { return cache_; }
  const std::vector<Subscription*>& subscriptions() const { return subscriptions_; }
  std::vector<LinkId> TracingLinks() const;
  // Whether it has been computed to its end, and some ranks have yet to subscribe.
  bool AwaitsRanks() const { return cache_.end() && cache_.end()->status.ok() && !HasAllRanks(); }

  // Batches are kept until this many ranks have subscribed and passed them.
  void ExpectRanks(uint32_t ranks) { ranks_ = ranks; }

  // Borrows `subscription` until Remove.
  void Add(Subscription& subscription, const v1::Open& reader,
           const v1::Follow::Settings& settings);
  void Remove(Subscription& subscription);
  void Configure(Subscription& subscription, const v1::Follow::Settings& settings);
  Status Want(Subscription& subscription, uint64_t index, uint64_t ticket);
  void SetBounds(Subscription& subscription, uint64_t floor, uint64_t need, uint64_t due,
                 uint64_t through);
  // Adds whatever the subscription has not been told.
  void Report(Subscription& subscription, v1::LaneReport& report);

  void Add(LaneResult result);
  // Frees what all readers have passed.
  void Trim();
  // Frees the log between readers that are far apart. It looks at every subscription.
  void TrimGaps();
  std::optional<LaneWork> NextWork(bool& lacks_room);

  std::shared_ptr<LaneTask> task;  // For whoever computes the lane.

 private:
  bool HasAllRanks() const { return ranks_seen_ >= ranks_; }
  uint64_t Low() const { return lows_.begin()->first; }
  void SetLow(Subscription& subscription, std::optional<uint64_t> low);
  // The index up to which it can be told now, and whether the lane ends there.
  std::pair<uint64_t, bool> Reportable(const Subscription& subscription) const;
  // Works out what the subscription means for its reader's next report, and when that may change.
  void Review(Subscription& subscription);
  void SetWake(Subscription& subscription, uint64_t index);
  void Wake(uint64_t first, uint64_t last);
  void NoteSkips(const LaneResult& result);

  const v1::LaneRef ref_;
  MemoryBudget& budget_;
  const uint64_t slack_;
  std::vector<LinkId>& owed_;
  LaneCache cache_;
  std::vector<Subscription*> subscriptions_;
  std::map<uint64_t, size_t> lows_;  // How many subscriptions have each `low`.
  std::map<uint64_t, std::vector<Subscription*>> waking_;  // By their `wake_at`.
  std::vector<bool> has_rank_;
  uint32_t ranks_seen_ = 0;
  uint32_t ranks_ = 1;
  size_t tracing_ = 0;
  bool is_short_of_room_ = false;  // Reports then wait only for the batches that are needed.
  uint64_t batch_ns_ = 0;          // What one of the latest batches took.
  v1::Skips skips_;
  uint64_t skips_version_ = 0;
};

}  // namespace headrace::service
