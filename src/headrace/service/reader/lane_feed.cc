// Follows each lane at the worker that holds its lease, and names this rank's batches as the order
// of turns reveals them. When a lease moves, the new worker is given the position to go on from.
#include <algorithm>

#include "headrace/service/reader/feed.h"
#include "headrace/service/reader/turn_order.h"

namespace headrace::service {
namespace {

// How long the dispatcher has to lease a lost worker's lanes anew before the reader chooses.
constexpr int kLeaseTicks = 4;

class LaneFeed final : public Feed {
 public:
  explicit LaneFeed(Setting& setting)
      : setting_(setting),
        plan_(setting.plan),
        share_(setting.options.share),
        fetches_parts_(CuttingOf(plan_, share_) == Cutting::kByWorker),
        owners_(plan_.lanes),
        has_run_(plan_.lanes) {}

  size_t Width() const override { return DivideUp(plan_.lanes, LanesPerStep()); }

  size_t Depth(size_t chunk) const override {
    return 2 * std::max(chunk, DivideUp(plan_.lanes * chunk, share_.world_size)) + 2 * Width();
  }

  void Restart(const v1::Bookmark& start) override {
    epochs_.clear();
    start_ = taken_ = start;
  }

  std::optional<Slot> Resolve(uint64_t epoch, uint64_t) override {
    auto order = epochs_.find(epoch);
    if (order == epochs_.end()) {
      v1::Bookmark fresh;
      fresh.set_epoch(epoch);
      order =
          epochs_.try_emplace(epoch, epoch == start_.epoch() ? start_ : fresh, plan_, share_).first;
    }
    return order->second.NextStep();
  }

  void OnTaken(Slot& slot) override {
    if (slot.ends_epoch) return taken_.Clear();
    while (static_cast<uint32_t>(taken_.lanes_size()) < plan_.lanes) taken_.add_lanes();
    for (const Stride::Move& move : slot.stride.moves) {
      v1::Bookmark::Lane& lane = *taken_.mutable_lanes(static_cast<int>(move.lane));
      lane.set_index(move.index);
      SetPosition(*lane.mutable_position(), move.ended ? Position() : move.position);
      lane.set_ended(move.ended);
    }
    taken_.set_next_lane(slot.stride.next_lane);
    taken_.set_turns(slot.stride.turns);
  }

  void Mark(uint64_t, v1::Bookmark& bookmark) const override {
    *bookmark.mutable_lanes() = taken_.lanes();
    bookmark.set_next_lane(taken_.next_lane());
    bookmark.set_turns(taken_.turns());
    bookmark.set_batch_size(plan_.resizable.stage.batch().size());
    bookmark.set_variant(taken_.variant());
  }

  void Request(Slots& slots, const Demand& demand, Requests& requests) override {
    FetchParts(slots, requests);
    for (auto entry = epochs_.begin(); entry != epochs_.end();) {
      auto& [epoch, order] = *entry;
      const AwaitedByLane awaited(slots, epoch);
      for (uint32_t lane = 0; lane < plan_.lanes; ++lane) {
        LaneTrack& track = order.track(lane);
        if (order.finished() && awaited.Of(lane).tickets.empty()) {
          track.Leave(requests);
          continue;
        }
        track.log().ForgetBelow(track.Steer(Target(lane, track.worker()),
                                            order.InterestIn(lane, demand.room), awaited.Of(lane),
                                            requests));
        if (track.worker() != WorkerId::kNone) has_run_[lane] = true;
      }
      entry = order.finished() && awaited.empty() ? epochs_.erase(entry) : std::next(entry);
    }
  }

  Wait Waiting(uint64_t epoch, const Slot* slot) const override {
    if (slot && slot->is_fetched) {
      return {absl::StrCat("a part of batch ", slot->index, " of lane ", slot->lane), slot->worker,
              slot->crashes};
    }
    const auto order = epochs_.find(epoch);
    if (order == epochs_.end()) return {"the first batch"};
    const uint32_t lane = slot ? slot->lane : order->second.next_lane();
    const LaneTrack& track = order->second.track(lane);
    return {track.Name(slot ? slot->index : track.log().known()),
            track.worker() == WorkerId::kNone ? owners_[lane] : track.worker(), track.crashes()};
  }

  bool Follows(WorkerId worker) const override {
    for (const auto& [epoch, order] : epochs_) {
      for (uint32_t lane = 0; lane < plan_.lanes; ++lane) {
        if (order.track(lane).Follows(worker)) return true;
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
    const auto order = epochs_.find(progress.lane().epoch());
    if (order == epochs_.end() || progress.lane().lane() >= plan_.lanes) return {};
    LaneTrack& track = order->second.track(progress.lane().lane());
    if (KeyOf(track.ref()) != KeyOf(progress.lane())) return {};
    setting_.pace.Add(from, progress.positions_size(), progress.compute_ns());
    return track.OnProgress(from, progress);
  }

  int OnWorkerLost(const Loss& loss, Slots& slots) override {
    lease_ticks_ = kLeaseTicks;
    int most = 0;
    for (auto& [epoch, order] : epochs_) {
      const AwaitedByLane awaited(slots, epoch);
      for (uint32_t lane = 0; lane < plan_.lanes; ++lane) {
        most = std::max(most, order.track(lane).OnWorkerLost(loss, awaited.Of(lane)));
      }
    }
    return most;
  }

  void OnTick() override { lease_ticks_ = std::max(0, lease_ticks_ - 1); }

 private:
  uint32_t LanesPerStep() const { return plan_.round_size > 0 ? 1 : share_.world_size; }

  // Ranks that share a batch each run its lane again, so they take different workers.
  void FetchParts(Slots& slots, Requests& requests) const {
    const std::map<WorkerId, uint32_t>& ready = setting_.workers.ready;
    for (size_t i = 0; fetches_parts_ && !ready.empty() && i < slots.queue.size(); ++i) {
      Slot& slot = slots.queue[i];
      if (!slot.is_fetched || !slot.awaited() || slot.worker != WorkerId::kNone) continue;
      slot.worker = std::next(ready.begin(), share_.rank % std::ssize(ready))->first;
      v1::Fetch& fetch = *requests.emplace_back(slot.worker, NewFetch(slot)).second.mutable_fetch();
      fetch.mutable_wanted()->add_indices(slot.index);
      fetch.mutable_wanted()->add_tickets(slots.first_ticket + i);
    }
  }

  // The lease decides, if this reader can use it. If not, any worker can run the lane, and readers
  // with the same workers choose the same one.
  WorkerId Target(uint32_t lane, WorkerId current) const {
    const auto& [ready, coming, stalled, changes] = setting_.workers;
    const WorkerId owner = owners_[lane];
    if (ready.contains(owner)) return owner;
    const bool leased = owner != WorkerId::kNone;
    const bool is_starting = !has_run_[lane] && (leased ? coming.contains(owner) : !coming.empty());
    if (ready.empty() || is_starting || lease_ticks_ > 0 || (leased && ready.contains(current))) {
      return WorkerId::kNone;
    }
    return std::next(ready.begin(), static_cast<ptrdiff_t>(lane % ready.size()))->first;
  }

  Setting& setting_;
  const Plan& plan_;
  const Share& share_;
  const bool fetches_parts_;
  std::vector<WorkerId> owners_;
  std::vector<bool> has_run_;
  int lease_ticks_ = 0;
  v1::Bookmark start_;
  v1::Bookmark taken_;                    // The lanes after the last slot that was handed out.
  std::map<uint64_t, TurnOrder> epochs_;  // Those that still need something of a worker.
};

}  // namespace

std::unique_ptr<Feed> MakeLaneFeed(Setting& setting) { return std::make_unique<LaneFeed>(setting); }

}  // namespace headrace::service
