#include "headrace/service/worker/lane_handler.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "headrace/pipeline/stage_times.h"

namespace headrace::service {

// Passes an on-demand lane's splits from the event loop to its computing thread. Thread-safe.
class SplitQueue final : public GrantedSplits {
 public:
  // A lane that needs a split that has not arrived calls `on_blocked`, and waits for
  // `reader_timeout`.
  SplitQueue(Duration reader_timeout, std::function<void()> on_blocked)
      : reader_timeout_(reader_timeout), on_blocked_(std::move(on_blocked)) {}

  // Adds the new ranges of `list`, whose first range is number `ranges_before` of the lane.
  Status Add(const v1::SplitList& list, uint64_t ranges_before) {
    std::lock_guard lock(mutex_);
    if (list.firsts_size() != list.counts_size() || ranges_before > ranges_.size()) {
      return InvalidArgument("a lane's splits have a gap");
    }
    for (auto i = static_cast<int>(ranges_.size() - ranges_before); i < list.firsts_size(); ++i) {
      ranges_.push_back({size_, list.firsts(i)});
      size_ += list.counts(i);
    }
    closed_ |= list.closed();
    grown_.notify_all();
    return {};
  }

  StatusOr<std::optional<uint64_t>> At(uint64_t turn, const std::stop_token& stop) override {
    std::unique_lock lock(mutex_);
    reached_ = std::max(reached_, turn + 1);
    const auto known = [&] { return turn < size_ || closed_; };
    if (!known()) {
      const InStage idle(StageNumber::kNone);
      on_blocked_();
      if (reader_timeout_ == Duration() || !grown_.wait_for(lock, stop, reader_timeout_, known)) {
        return Error(StatusCode::kAborted, "the lane has no further split yet");
      }
    }
    if (turn >= size_) return std::nullopt;
    const Range& range = std::ranges::upper_bound(ranges_, turn, {}, &Range::turn)[-1];
    return range.first + (turn - range.turn);
  }

  // How many splits the lane has needed so far.
  uint64_t reached() const {
    std::lock_guard lock(mutex_);
    return reached_;
  }

  // Whether running the lane would only wait again.
  bool blocked() const {
    std::lock_guard lock(mutex_);
    return reached_ > size_ && !closed_;
  }

 private:
  struct Range {
    uint64_t turn = 0;
    uint64_t first = 0;
  };

  const Duration reader_timeout_;
  const std::function<void()> on_blocked_;
  mutable std::mutex mutex_;  // Guards all below.
  std::condition_variable_any grown_;
  std::vector<Range> ranges_;
  uint64_t size_ = 0;
  bool closed_ = false;
  uint64_t reached_ = 0;
};

Status LaneHandler::Follow(LinkId link, const v1::Open& reader, const v1::Follow& follow) {
  if (!context_.runner->program().plan().HasLane(follow.lane().lane())) {
    return InvalidArgument("the job has no lane ", follow.lane().lane());
  }
  LanePtr& lane = lanes_[KeyOf(follow.lane())];
  if (!lane) lane = Open(follow.lane());
  HR_RETURN_IF_ERROR(lane->cache.Follow(link, reader, follow));
  if (lane->splits) {
    HR_RETURN_IF_ERROR(lane->splits->Add(follow.splits(), follow.ranges_before()));
    if (follow.ranges_before() == 0) lane->told_reached = 0;  // The follower is new.
  }
  Serve(lane);
  return {};
}

// Capturing `this` is safe here and in Compute: a lane never outlives its handler.
LaneHandler::LanePtr LaneHandler::Open(const v1::LaneRef& ref) {
  auto lane = std::make_shared<ServedLane>(ref, context_.worker.budget);
  lane->runner = context_.Make<LaneRunner>(context_.runner, ref);
  if (!context_.runner->program().plan().on_demand) return lane;
  const auto on_blocked = [this, &loop = context_.worker.loop, weak = std::weak_ptr(lane)] {
    loop.Post([this, weak] {
      if (const LanePtr blocked = weak.lock()) RequestSplits(*blocked);
    });
  };
  lane->splits = std::make_shared<SplitQueue>(context_.worker.reader_timeout, on_blocked);
  return lane;
}

void LaneHandler::Unfollow(LinkId link, const LaneKey& key) {
  const auto lane = lanes_.find(key);
  if (lane == lanes_.end()) return;
  lane->second->cache.Unfollow(link);
  lane->second->told_skips.erase(link);
  if (!lane->second->cache.followed()) lanes_.erase(lane);
}

void LaneHandler::Withdraw(LinkId link) {
  for (auto lane = lanes_.begin(); lane != lanes_.end();) Unfollow(link, lane++->first);
}

void LaneHandler::OnTick() {
  for (const auto& [key, lane] : lanes_) Serve(lane);
}

void LaneHandler::RequestSplits(ServedLane& lane) {
  const uint64_t reached = lane.splits->reached();
  if (std::exchange(lane.told_reached, reached) == reached) return;
  v1::Header header;
  *header.mutable_split_request()->mutable_lane() = lane.ref;
  header.mutable_split_request()->set_reached(reached);
  for (LinkId link : lane.cache.Followers(/*tracing_only=*/false)) {
    context_.worker.loop.Send(link, header);
  }
}

void LaneHandler::NoteSkips(ServedLane& lane, const LaneResult& result) {
  const std::vector<Skips::Count>& tallies = result.skips.counts;
  if (tallies.empty()) return;
  v1::Skips& skips = lane.skips;
  *skips.mutable_lane() = lane.ref;
  for (int i = 0; std::cmp_less(i, tallies.size()); ++i) {
    v1::Skips::Counts& tally =
        i < skips.stages_size() ? *skips.mutable_stages(i) : *skips.add_stages();
    tally.set_seen(std::max(tally.seen(), tallies[i].seen));
    tally.set_skipped(std::max(tally.skipped(), tallies[i].skipped));
  }
  if (result.end && result.end->ok()) skips.set_ended(true);
  for (const std::string& error : result.skips.errors) {
    if (std::ranges::count(skips.errors(), error) == 0) skips.add_errors(error);
  }
  lane.told_skips.clear();
}

// Skips are sent before Progress, so a reader that has seen a lane's end has its final counts.
void LaneHandler::TellSkips(ServedLane& lane) {
  for (LinkId link : lane.cache.Followers(/*tracing_only=*/false)) {
    if (!lane.told_skips.insert(link).second) continue;
    v1::Header header;
    *header.mutable_skips() = lane.skips;
    context_.worker.loop.Send(link, std::move(header));
  }
}

void LaneHandler::Serve(const LanePtr& lane) {
  if (lane->skips.has_lane()) TellSkips(*lane);
  if (lane->splits) RequestSplits(*lane);
  Effects effects;
  std::optional<LaneWork> work = lane->cache.Serve(effects);
  while (work && context_.shares) {
    std::optional<LaneResult> known = ReadCache(*lane, *work);
    if (!known) break;
    lane->cache.Add(*std::move(known));
    work = lane->cache.Serve(effects);
  }
  context_.worker.loop.Apply(effects);
  if (work && !lane->busy && !(lane->splits && lane->splits->blocked())) {
    Compute(lane, *std::move(work));
  }
}

void LaneHandler::Compute(const LanePtr& lane, LaneWork work) {
  lane->busy = true;
  v1::Trace request;
  *request.mutable_lane() = lane->ref;
  // The batches may go to any reader, so they are not made in one reader's shared memory.
  context_.Run([this, &worker = context_.worker, weak = std::weak_ptr(lane), runner = lane->runner,
                splits = lane->splits, stop = lane->stop.get_token(), work = std::move(work),
                tracing = lane->cache.Followers(/*tracing_only=*/true),
                request = std::move(request), yield = context_.MakeYield()] {
    LaneResult result;
    worker.tracer.Run(tracing, request, {.stop = stop, .splits = splits.get(), .yield = yield},
                      [&](const Task& task) { result = runner->Run(work, task); });
    worker.loop.Post([this, weak, result = std::move(result)]() mutable {
      const LanePtr served = weak.lock();
      if (!served) return;
      served->busy = false;
      if (context_.shares) WriteCache(*served, result);
      NoteSkips(*served, result);
      served->cache.Add(std::move(result));
      Serve(served);
    });
  });
}

std::optional<LaneResult> LaneHandler::ReadCache(const ServedLane& lane,
                                                 const LaneWork& work) const {
  LaneResult result{.first = work.first};
  BatchCache::Key key{context_.number, KeyOf(lane.ref), work.first};
  for (size_t bytes = 0; result.batches.size() < work.count_max && bytes <= work.bytes_max;) {
    const BatchCache::Entry* entry = context_.worker.cache.Find(key);
    if (entry && !*entry) result.end = Status();
    if (!entry || !*entry) break;
    bytes += result.batches.emplace_back(**entry).output.value.ByteSize();
    ++key.index;
  }
  if (result.batches.empty() && !result.end) return std::nullopt;
  return result;
}

void LaneHandler::WriteCache(const ServedLane& lane, const LaneResult& result) {
  BatchCache::Key key{context_.number, KeyOf(lane.ref), result.first};
  for (const LaneResult::Batch& batch : result.batches) {
    context_.worker.cache.Add(key, batch);
    ++key.index;
  }
  if (result.end && result.end->ok()) context_.worker.cache.Add(key, std::nullopt);
}

}  // namespace headrace::service
