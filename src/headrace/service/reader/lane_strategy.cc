// The strategy for ordered lanes. It follows each lane at the worker that holds its lease, and asks
// for this rank's batches as the LaneMerger finds them. When a lease moves, the new worker is sent
// the position to continue from.
#include <algorithm>

#include "headrace/service/reader/fetch_strategy.h"
#include "headrace/service/reader/lane_merger.h"

namespace headrace::service {
namespace {

// How long the dispatcher has to lease a lost worker's lanes again, before the reader chooses.
constexpr int kLeaseTicks = 4;

class LaneStrategy final : public FetchStrategy {
 public:
  explicit LaneStrategy(ReadContext& context)
      : context_(context),
        plan_(context.plan),
        share_(context.options.share),
        fetches_parts_(CuttingOf(plan_, share_) == Cutting::kByWorker),
        owners_(plan_.lanes),
        has_run_(plan_.lanes) {}

  size_t Width() const override { return DivideUp(plan_.lanes, LanesPerStep()); }

  size_t Depth(size_t chunk) const override {
    return 2 * std::max(chunk, DivideUp(plan_.lanes * chunk, share_.world_size)) + 2 * Width();
  }

  void Restart(const v1::Bookmark& start) override {
    epochs_.clear();
    start_ = start;
    taken_ = BookmarkAt(start);
  }

  std::optional<PendingBatch> Resolve(uint64_t epoch, uint64_t) override {
    auto merger = epochs_.find(epoch);
    if (merger == epochs_.end()) {
      v1::Bookmark fresh;
      fresh.set_epoch(epoch);
      merger =
          epochs_.try_emplace(epoch, epoch == start_.epoch() ? start_ : fresh, plan_, share_).first;
    }
    return merger->second.NextStep();
  }

  void OnTaken(PendingBatch& pending) override {
    if (pending.ends_epoch) {
      taken_ = BookmarkAt({});
    } else {
      taken_.Apply(pending.delta);
    }
  }

  void Save(uint64_t, v1::Bookmark& bookmark) const override {
    taken_.Save(bookmark);
    bookmark.set_batch_size(plan_.resizable.batch.size);
  }

  void Request(BatchQueue& queue, const FetchLimits& limits, Requests& requests) override {
    FetchParts(queue, requests);
    for (auto entry = epochs_.begin(); entry != epochs_.end();) {
      auto& [epoch, merger] = *entry;
      const AwaitedByLane awaited(queue, epoch);
      merger.Ask(limits.room);
      for (uint32_t lane = 0; lane < plan_.lanes; ++lane) {
        LaneFollower& follower = merger.follower(lane);
        if (merger.finished() && awaited.Of(lane).tickets.empty()) {
          follower.Leave(requests);
          continue;
        }
        follower.log().ForgetBelow(follower.Update(
            Target(lane, follower.worker()), merger.BoundsOf(lane), awaited.Of(lane), requests));
        if (follower.worker() != WorkerId::kNone) has_run_[lane] = true;
      }
      entry = merger.finished() && awaited.empty() ? epochs_.erase(entry) : std::next(entry);
    }
  }

  Wait Waiting(uint64_t epoch, const PendingBatch* pending) const override {
    if (pending && pending->is_fetched) {
      return {absl::StrCat("a part of batch ", pending->index, " of lane ", pending->lane),
              pending->worker, pending->crashes};
    }
    const auto merger = epochs_.find(epoch);
    if (merger == epochs_.end()) return {"the first batch"};
    const uint32_t lane = pending ? pending->lane : merger->second.next_lane();
    const LaneFollower& follower = merger->second.follower(lane);
    return {follower.Name(pending ? pending->index : follower.log().known()),
            follower.worker() == WorkerId::kNone ? owners_[lane] : follower.worker(),
            follower.crashes()};
  }

  bool Follows(WorkerId worker) const override {
    for (const auto& [epoch, merger] : epochs_) {
      for (uint32_t lane = 0; lane < plan_.lanes; ++lane) {
        if (merger.follower(lane).Follows(worker)) return true;
      }
    }
    return false;
  }

  Status OnMessage(WorkerId from, const v1::Header& header) override {
    if (header.has_routes()) {
      owners_.clear();
      for (uint64_t owner : header.routes().lane_owners()) owners_.push_back(WorkerId{owner});
      owners_.resize(plan_.lanes);
    }
    if (!header.has_progress()) return {};
    const v1::Progress& progress = header.progress();
    const auto merger = epochs_.find(progress.lane().epoch());
    if (merger == epochs_.end() || progress.lane().lane() >= plan_.lanes) return {};
    LaneFollower& follower = merger->second.follower(progress.lane().lane());
    if (KeyOf(follower.ref()) != KeyOf(progress.lane())) return {};
    context_.stragglers.Add(from, progress.positions_size(), progress.compute_ns());
    return follower.OnProgress(from, progress);
  }

  int OnWorkerLost(const WorkerLoss& loss, BatchQueue& queue) override {
    lease_ticks_ = kLeaseTicks;
    int most = 0;
    for (auto& [epoch, merger] : epochs_) {
      const AwaitedByLane awaited(queue, epoch);
      for (uint32_t lane = 0; lane < plan_.lanes; ++lane) {
        most = std::max(most, merger.follower(lane).OnWorkerLost(loss, awaited.Of(lane)));
      }
    }
    return most;
  }

  void OnTick() override { lease_ticks_ = std::max(0, lease_ticks_ - 1); }

 private:
  // What the inputs of a mix have supplied is in the positions of all lanes.
  LaneBookmark BookmarkAt(const v1::Bookmark& start) const {
    return {start, plan_.lanes, /*keeps_ended=*/!plan_.inputs.empty() && !plan_.is_v1};
  }

  uint32_t LanesPerStep() const { return plan_.round_size > 0 ? 1 : share_.world_size; }

  // Each rank that gets a part of a batch runs its lane again, so the ranks pick different workers.
  void FetchParts(BatchQueue& queue, Requests& requests) const {
    const std::map<WorkerId, uint32_t>& ready = context_.workers.ready;
    for (size_t i = 0; fetches_parts_ && !ready.empty() && i < queue.entries.size(); ++i) {
      PendingBatch& pending = queue.entries[i];
      if (!pending.is_fetched || !pending.awaited() || pending.worker != WorkerId::kNone) continue;
      pending.worker = std::next(ready.begin(), share_.rank % std::ssize(ready))->first;
      v1::Fetch& fetch =
          *requests.emplace_back(pending.worker, NewFetch(pending)).second.mutable_fetch();
      fetch.mutable_wanted()->add_indices(pending.index);
      fetch.mutable_wanted()->add_tickets(queue.first_ticket + i);
    }
  }

  // The worker for a lane: its lease holder, if this reader can use it. Otherwise any worker will
  // do, and readers with the same workers pick the same one. kNone: leave the lane where it is.
  WorkerId Target(uint32_t lane, WorkerId current) const {
    const auto& [ready, loading, stalled, changes] = context_.workers;
    const WorkerId owner = owners_[lane];
    if (ready.contains(owner)) return owner;
    // A PeerRouter ends these waits itself.
    if (context_.options.peers && (owner == WorkerId::kNone || loading.contains(owner))) {
      return WorkerId::kNone;
    }
    const bool leased = owner != WorkerId::kNone;
    const bool is_starting =
        !has_run_[lane] && (leased ? loading.contains(owner) : !loading.empty());
    if (ready.empty() || is_starting || lease_ticks_ > 0 || (leased && ready.contains(current))) {
      return WorkerId::kNone;
    }
    return std::next(ready.begin(), static_cast<ptrdiff_t>(lane % ready.size()))->first;
  }

  ReadContext& context_;
  const Plan& plan_;
  const RankShare& share_;
  const bool fetches_parts_;
  std::vector<WorkerId> owners_;
  std::vector<bool> has_run_;
  int lease_ticks_ = 0;
  v1::Bookmark start_;
  LaneBookmark taken_{{}, 0};
  std::map<uint64_t, LaneMerger> epochs_;  // Those that still need a worker.
};

}  // namespace

std::unique_ptr<FetchStrategy> MakeLaneStrategy(ReadContext& context) {
  return std::make_unique<LaneStrategy>(context);
}

}  // namespace headrace::service
