// Follows each lane at the worker that holds its lease, and names this rank's batches as the order
// of turns reveals them. When a lease moves, the new worker is given the position to go on from.
#include <algorithm>

#include "headrace/data/reader/feed.h"
#include "headrace/data/reader/turn_order.h"

namespace headrace::data {
namespace {

class LaneFeed final : public Feed {
 public:
  LaneFeed(Plan plan, const Share& share)
      : plan_(std::move(plan)), share_(share), owners_(plan_.lanes) {}

  size_t Width(const Workers&) const override { return DivideUp(plan_.lanes, share_.world_size); }

  size_t Depth(const Workers&, size_t chunk) const override {
    return 2 * std::max(chunk, DivideUp(plan_.lanes * chunk, share_.world_size)) + 2;
  }

  std::optional<Slot> Resolve(uint64_t epoch, uint64_t) override {
    return epochs_.try_emplace(epoch, epoch, plan_, share_).first->second.order.NextStep();
  }

  void Request(Slots& slots, const Workers& workers, const Demand& demand,
               Requests& requests) override {
    for (auto entry = epochs_.begin(); entry != epochs_.end();) {
      auto& [number, epoch] = *entry;
      std::vector<std::vector<uint64_t>> awaited(plan_.lanes);
      bool done = epoch.order.finished();
      uint64_t ticket = slots.first_ticket;
      for (const Slot& slot : slots.queue) {
        if (slot.epoch == number && slot.awaited()) {
          awaited[slot.lane].push_back(ticket);
          done = false;
        }
        ++ticket;
      }
      for (uint32_t lane = 0; lane < plan_.lanes; ++lane) {
        const bool wanted = !awaited[lane].empty() || !epoch.order.finished();
        const bool served = wanted && workers.contains(owners_[lane]);
        v1::LaneRef ref;
        ref.set_epoch(number);
        ref.set_lane(lane);
        const LaneView view{ref, epoch.order, epoch.following[lane], slots, awaited[lane]};
        if (!served || view.following.worker != owners_[lane]) Leave(view, requests);
        if (served) Follow(view, owners_[lane], demand.room, requests);
      }
      entry = done ? epochs_.erase(entry) : std::next(entry);
    }
  }

  Wait Waiting(uint64_t epoch, const Slot* slot) const override {
    const auto found = epochs_.find(epoch);
    if (found == epochs_.end()) return {"the first batch"};
    const TurnOrder& order = found->second.order;
    const uint32_t lane = slot ? slot->lane : order.next_lane();
    return {Name(lane, slot ? slot->index : order.Known(lane)), owners_[lane]};
  }

  void OnOwners(const std::vector<WorkerId>& lane_owners) override {
    owners_ = lane_owners;
    owners_.resize(plan_.lanes);
  }

  Status OnProgress(WorkerId worker, const v1::Progress& progress) override {
    const auto epoch = epochs_.find(progress.lane().epoch());
    const uint32_t lane = progress.lane().lane();
    if (epoch == epochs_.end() || lane >= plan_.lanes) return {};
    Following& following = epoch->second.following[lane];
    if (following.worker != worker) return {};
    const uint64_t known = epoch->second.order.Known(lane);
    HR_RETURN_IF_ERROR(epoch->second.order.OnProgress(progress));
    if (epoch->second.order.Known(lane) > known) following.crashes = 0;
    return {};
  }

  void OnWorkerLost(WorkerId worker, bool crashed) override {
    for (auto& [number, epoch] : epochs_) {
      for (uint32_t lane = 0; lane < plan_.lanes; ++lane) {
        Following& following = epoch.following[lane];
        if (following.worker != worker) continue;
        following.worker = WorkerId::kNone;
        const uint64_t known = epoch.order.Known(lane);
        const bool was_computing = following.through > known && !epoch.order.Ended(lane);
        if (crashed && was_computing && ++following.crashes >= kCrashesMax) {
          epoch.order.Fail(lane, KeepsCrashing(Name(lane, known)));
        }
      }
    }
  }

  void Restart() override { epochs_.clear(); }

 private:
  // What a worker was last told about a lane.
  struct Following {
    WorkerId worker = WorkerId::kNone;
    uint64_t floor = 0;
    uint64_t need = 0;
    uint64_t through = 0;
    int crashes = 0;  // Since the lane last got further.
  };

  struct Epoch {
    Epoch(uint64_t number, const Plan& plan, const Share& share)
        : order(number, plan, share), following(plan.lanes) {}

    TurnOrder order;
    std::vector<Following> following;
  };

  struct LaneView {
    const v1::LaneRef& ref;
    TurnOrder& order;
    Following& following;
    Slots& slots;
    const std::vector<uint64_t>& awaited;  // Tickets, in order.
  };

  static std::string Name(uint32_t lane, uint64_t index) {
    return absl::StrCat("batch ", index, " of lane ", lane);
  }

  static void Leave(const LaneView& lane, Requests& requests) {
    const WorkerId worker = std::exchange(lane.following.worker, WorkerId::kNone);
    if (worker == WorkerId::kNone) return;
    *requests.emplace_back(worker, v1::Header()).second.mutable_unfollow() = lane.ref;
    for (uint64_t ticket : lane.awaited) lane.slots.Find(ticket)->worker = WorkerId::kNone;
  }

  static void Follow(const LaneView& lane, WorkerId worker, size_t room, Requests& requests) {
    const uint32_t number = lane.ref.lane();
    const Following now{.worker = worker,
                        .floor = lane.order.Floor(number),
                        .need = lane.order.Reach(number, std::min<size_t>(room, 1)),
                        .through = lane.order.Reach(number, room),
                        .crashes = lane.following.crashes};
    const uint64_t start =
        lane.awaited.empty() ? now.floor : lane.slots.Find(lane.awaited[0])->index;
    const Position& position = lane.order.Rebase(number, start);

    v1::Header header;
    v1::Follow& follow = *header.mutable_follow();
    for (uint64_t ticket : lane.awaited) {
      Slot& slot = *lane.slots.Find(ticket);
      if (std::exchange(slot.worker, worker) == worker) continue;
      follow.mutable_wanted()->add_indices(slot.index);
      follow.mutable_wanted()->add_tickets(ticket);
    }
    const Following before = std::exchange(lane.following, now);
    if (before.worker != worker) {
      follow.set_start(start);
      SetPosition(*follow.mutable_position(), position);
    } else if (!follow.has_wanted() && now.floor == before.floor && now.need == before.need &&
               now.through == before.through) {
      return;
    }
    *follow.mutable_lane() = lane.ref;
    follow.set_floor(now.floor);
    follow.set_need(now.need);
    follow.set_through(now.through);
    requests.emplace_back(worker, std::move(header));
  }

  Plan plan_;
  Share share_;
  std::vector<WorkerId> owners_;
  std::map<uint64_t, Epoch> epochs_;  // Those that still need something of a worker.
};

}  // namespace

std::unique_ptr<Feed> MakeLaneFeed(const Plan& plan, const Share& share) {
  return std::make_unique<LaneFeed>(plan, share);
}

}  // namespace headrace::data
