// Takes batches from the reader's own lanes as they come, and claims the lanes' pieces: from the
// dispatcher if several consumers split the stream, and otherwise from a stock of its own.
#include <algorithm>

#include "headrace/data/reader/open_lanes.h"
#include "headrace/data/stock.h"

namespace headrace::data {
namespace {

class OnDemandFeed final : public Feed {
 public:
  explicit OnDemandFeed(Setting& setting)
      : setting_(setting), is_consumer_(setting.options.group == Group::kConsumers) {}

  size_t Width() const override { return OpenLanes::Wanted(setting_); }
  size_t Depth(size_t chunk) const override { return 2 * Width() * chunk + 2; }

  void Restart(const v1::Bookmark&) override {
    epochs_.clear();
    if (open_claim_) open_claim_->is_void = true;
  }

  std::optional<Slot> Resolve(uint64_t number, uint64_t) override {
    Epoch& epoch = epochs_.try_emplace(number, number, setting_, last_lane_).first->second;
    std::optional<Slot> slot = epoch.open.NextSlot();
    if (!slot && epoch.open.spent() && (epoch.swept || !is_consumer_)) {
      slot = Slot{.epoch = number, .ends_epoch = true};
    }
    epoch.finished = slot && !slot->awaited();
    return slot;
  }

  void Request(Slots& slots, const Demand& demand, Requests& requests) override {
    for (auto entry = epochs_.begin(); entry != epochs_.end();) {
      auto& [number, epoch] = *entry;
      epoch.open.Arrange(/*may_open=*/!epoch.finished);
      if (!epoch.finished) Claim(number, epoch);
      Steer(number, epoch, slots, epoch.finished ? 0 : demand.room, requests);
      if (!epoch.finished && epoch.open.lanes().empty()) Claim(number, epoch);
      entry =
          epoch.finished && epoch.open.lanes().empty() ? epochs_.erase(entry) : std::next(entry);
    }
    if (open_claim_ && !std::exchange(open_claim_->sent, true)) {
      *requests.emplace_back(WorkerId::kNone, v1::Header()).second.mutable_claim() =
          open_claim_->claim;
    }
  }

  bool HandBack(const Slots& slots, v1::Leave& leave) const override {
    if (open_claim_) return false;
    const auto epoch = epochs_.find(leave.epoch());
    if (epoch == epochs_.end()) return true;
    const std::map<uint32_t, uint64_t> held = FirstHeld(slots, leave.epoch());
    for (const auto& [number, lane] : epoch->second.open.lanes()) {
      const LaneLog& log = lane.track.log();
      const uint64_t index = held.contains(number) ? held.at(number) : lane.resolved;
      if (lane.granted == 0 || (log.end() && log.end()->ok() && index == log.known())) continue;
      v1::Remnant& remnant = *leave.add_remnants();
      remnant.set_copy(lane.track.ref().lane());
      *remnant.mutable_pieces() = lane.track.pieces();
      remnant.set_index(index);
      SetPosition(*remnant.mutable_position(), log.Before(index));
    }
    return true;
  }

  Wait Waiting(uint64_t number, const Slot* slot) const override {
    const auto epoch = epochs_.find(number);
    if (epoch == epochs_.end()) return {"the first batch"};
    Wait wait{open_claim_ ? "the dispatcher to grant more of the data" : "a batch"};
    for (const auto& [id, lane] : epoch->second.open.lanes()) {
      const bool is_fed = lane.granted > 0 && (lane.reached <= lane.granted || !open_claim_);
      if (slot ? slot->lane != id : lane.done() || (open_claim_ && !is_fed)) continue;
      const WorkerId worker = lane.track.worker();
      return {lane.track.Name(slot ? slot->index : lane.resolved),
              worker == WorkerId::kNone ? lane.home : worker, lane.track.crashes()};
    }
    return wait;
  }

  bool Follows(WorkerId worker) const override {
    for (const auto& [number, epoch] : epochs_) {
      for (const auto& [id, lane] : epoch.open.lanes()) {
        if (lane.track.Follows(worker)) return true;
      }
    }
    return false;
  }

  Status OnMessage(WorkerId from, const v1::Header& header) override {
    if (header.has_enrolled() && open_claim_) open_claim_->sent = false;
    if (header.has_grant()) return OnGrant(header.grant());
    if (!header.has_progress() && !header.has_hunger()) return {};
    const v1::LaneRef& ref =
        header.has_hunger() ? header.hunger().lane() : header.progress().lane();
    const auto epoch = epochs_.find(ref.epoch());
    OpenLanes::Lane* lane = epoch == epochs_.end() ? nullptr : epoch->second.open.Find(ref);
    if (!lane) return {};
    if (header.has_hunger()) {
      epoch->second.open.OnHunger(*lane, header.hunger().reached());
      return {};
    }
    HR_RETURN_IF_ERROR(lane->track.OnProgress(from, header.progress()));
    if (lane->track.log().end()) epoch->second.open.OnEnd(*lane);
    return {};
  }

  int OnWorkerLost(const Loss& loss, Slots& slots) override {
    int most = 0;
    for (auto& [number, epoch] : epochs_) {
      const AwaitedByLane awaited(slots, number);
      for (auto& [id, lane] : epoch.open.lanes()) {
        most = std::max(most, lane.track.OnWorkerLost(loss, awaited.Of(id)));
      }
    }
    return most;
  }

 private:
  struct Epoch {
    Epoch(uint64_t number, const Setting& setting, uint32_t& last_lane)
        : open(number, setting, last_lane) {}

    OpenLanes open;
    Stock stock;            // Unless it is a consumer.
    bool swept = false;     // When all was handed out, no other consumer had left anything.
    bool finished = false;  // Resolve has given the end, or an error.
  };

  struct OpenClaim {
    v1::Claim claim;
    std::vector<uint32_t> askers;
    bool sent = false;
    bool is_void = false;  // The reader has moved to another epoch.
  };

  // Each lane's first batch that has a slot and is not handed out.
  static std::map<uint32_t, uint64_t> FirstHeld(const Slots& slots, uint64_t epoch) {
    std::map<uint32_t, uint64_t> held;
    for (const Slot& slot : slots.queue) {
      if (slot.epoch == epoch && !slot.ends_epoch && !slot.taken)
        held.emplace(slot.lane, slot.index);
    }
    return held;
  }

  void Claim(uint64_t number, Epoch& epoch) {
    if (open_claim_) return;
    v1::Claim claim;
    claim.set_epoch(number);
    std::vector<uint32_t> askers = epoch.open.Ask(claim);
    const bool sweeps =
        is_consumer_ && !epoch.swept && epoch.open.lanes().empty() && epoch.open.spent();
    if (askers.empty() && !sweeps) return;
    if (is_consumer_) {
      claim.set_serial(++last_serial_);
      open_claim_ = {std::move(claim), std::move(askers)};
      return;
    }
    const v1::Grant grant = epoch.stock.Offer(claim, setting_.plan.pieces, 1);
    epoch.stock.Remove(grant);
    epoch.open.OnGrant(grant, askers);
  }

  Status OnGrant(const v1::Grant& grant) {
    if (!open_claim_ || grant.serial() != open_claim_->claim.serial()) return {};
    const OpenClaim answered = *std::exchange(open_claim_, std::nullopt);
    const v1::PieceList& left = grant.remnant().pieces();
    if (grant.ranges_size() != std::ssize(answered.askers) ||
        left.firsts_size() != left.counts_size()) {
      return Error(StatusCode::kInternal, "the dispatcher's grant does not match the claim");
    }
    const auto epoch = epochs_.find(grant.epoch());
    if (answered.is_void || epoch == epochs_.end()) return {};
    epoch->second.open.OnGrant(grant, answered.askers);
    epoch->second.swept = answered.askers.empty() && !grant.has_remnant();
    return {};
  }

  // A lane stays until all its batches are handed out, so that the rest can be handed back.
  void Steer(uint64_t number, Epoch& epoch, Slots& slots, size_t room, Requests& requests) {
    auto& lanes = epoch.open.lanes();
    const AwaitedByLane awaited(slots, number);
    const std::map<uint32_t, uint64_t> held = FirstHeld(slots, number);
    const auto is_live = [](const auto& entry) { return !entry.second.done(); };
    const uint64_t share =
        DivideUp(room, std::max<size_t>(1, std::ranges::count_if(lanes, is_live)));
    for (auto entry = lanes.begin(); entry != lanes.end();) {
      auto& [id, lane] = *entry;
      if (lane.granted > 0) {
        const bool is_ready = setting_.workers.ready.contains(lane.home);
        lane.track.Steer(
            is_ready ? lane.home : WorkerId::kNone,
            {lane.resolved, lane.resolved + std::min<size_t>(room, 1), lane.resolved + share},
            awaited.Of(id), requests);
      }
      lane.track.log().ForgetBelow(held.contains(id) ? held.at(id) : lane.resolved);
      const bool is_over = lane.done() && lane.track.log().end()->ok() && !held.contains(id);
      entry = is_over ? lanes.erase(entry) : std::next(entry);
    }
  }

  Setting& setting_;
  const bool is_consumer_;
  uint32_t last_lane_ = 0;
  uint64_t last_serial_ = 0;
  std::optional<OpenClaim> open_claim_;
  std::map<uint64_t, Epoch> epochs_;
};

}  // namespace

std::unique_ptr<Feed> MakeOnDemandFeed(Setting& setting) {
  return std::make_unique<OnDemandFeed>(setting);
}

}  // namespace headrace::data
