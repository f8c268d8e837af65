// Takes batches from the reader's own lanes as they come, and claims the lanes' pieces: from the
// dispatcher if several consumers split the stream, and otherwise from a stock of its own.
#include <algorithm>

#include "headrace/service/reader/open_lanes.h"
#include "headrace/service/stock.h"

namespace headrace::service {
namespace {

class OnDemandFeed final : public Feed {
 public:
  explicit OnDemandFeed(Setting& setting)
      : setting_(setting), consumer_(setting.consumer ? &*setting.consumer : nullptr) {}

  size_t Width() const override { return OpenLanes::Wanted(setting_); }
  size_t Depth(size_t chunk) const override { return 2 * Width() * chunk + 2; }

  void Restart(const v1::Bookmark&) override {
    epochs_.clear();
    if (consumer_) consumer_->Release();
  }

  std::optional<Slot> Resolve(uint64_t number, uint64_t) override {
    Epoch& epoch = epochs_.try_emplace(number, number, setting_, last_lane_).first->second;
    std::optional<Slot> slot = epoch.open.NextSlot();
    if (!slot && epoch.open.spent() && (epoch.swept || !consumer_)) {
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
    if (!consumer_) return;
    if (consumer_->OwesReceipt()) consumer_->Open({});
    if (std::optional<v1::Claim> claim = consumer_->TakeUnsent()) {
      *requests.emplace_back(WorkerId::kNone, v1::Header()).second.mutable_claim() =
          *std::move(claim);
    }
  }

  void OnTaken(Slot& slot) override {
    if (slot.ends_epoch) return;
    OpenLanes::Lane& lane = epochs_.at(slot.epoch).open.lanes().at(slot.lane);
    lane.handed = slot.index + 1;
    if (consumer_) consumer_->OnTaken(lane.id, lane.handed, lane.track.log().Before(lane.handed));
  }

  std::vector<LaneKey> Unfinished() const override {
    std::vector<LaneKey> keys;
    for (const auto& [number, epoch] : epochs_) {
      for (const auto& [id, lane] : epoch.open.lanes()) keys.push_back(KeyOf(lane.track.ref()));
    }
    return keys;
  }

  Wait Waiting(uint64_t number, const Slot* slot) const override {
    const auto epoch = epochs_.find(number);
    if (epoch == epochs_.end()) return {"the first batch"};
    const v1::Claim* claim = consumer_ ? consumer_->open_claim() : nullptr;
    if (claim && claim->sweeps()) return {"other consumers to hand out the rest of the epoch"};
    if (consumer_ && slot && slot->result)
      return {"the dispatcher to note what has been handed out"};
    const bool asks = claim && !claim->asks().empty();
    Wait wait{asks ? "the dispatcher to grant more of the data" : "a batch"};
    for (const auto& [id, lane] : epoch->second.open.lanes()) {
      const bool is_fed = lane.granted > 0 && (lane.reached <= lane.granted || !claim);
      if (slot ? slot->lane != id : lane.done() || (claim && !is_fed)) continue;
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
    bool swept = false;     // When all was handed out, no other consumer had anything left.
    bool finished = false;  // Resolve has given the end, or an error.
  };

  void Claim(uint64_t number, Epoch& epoch) {
    if (consumer_ && consumer_->open_claim()) return;
    v1::Claim claim;
    claim.set_epoch(number);
    epoch.open.Ask(claim);
    claim.set_sweeps(consumer_ && !consumer_->has_batch_in_hand() && !epoch.swept &&
                     epoch.open.lanes().empty() && epoch.open.spent());
    if (claim.asks().empty() && !claim.sweeps()) return;
    if (consumer_) return consumer_->Open(std::move(claim));
    const v1::Grant grant = epoch.stock.Offer(claim, setting_.plan.pieces, 1);
    epoch.stock.Remove(grant);
    epoch.open.OnGrant(grant, claim);
  }

  Status OnGrant(const v1::Grant& grant) {
    const std::optional<v1::Claim> claim = consumer_ ? consumer_->OnGrant(grant) : std::nullopt;
    if (!claim || (claim->asks().empty() && !claim->sweeps())) return {};
    const v1::PieceList& left = grant.remnant().pieces();
    const auto epoch = epochs_.find(claim->epoch());
    if (grant.ranges_size() != claim->asks_size() || left.firsts_size() != left.counts_size()) {
      return Error(StatusCode::kInternal, "the dispatcher's grant does not match the claim");
    }
    if (epoch == epochs_.end()) return {};
    epoch->second.open.OnGrant(grant, *claim);
    epoch->second.swept = claim->sweeps() && !grant.has_remnant() && !grant.has_others_taken();
    return {};
  }

  // A lane stays until all its batches are handed out, so that the rest can be handed back.
  void Steer(uint64_t number, Epoch& epoch, Slots& slots, size_t room, Requests& requests) {
    auto& lanes = epoch.open.lanes();
    const AwaitedByLane awaited(slots, number);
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
      lane.track.log().ForgetBelow(lane.handed);
      const bool is_over =
          lane.done() && lane.track.log().end()->ok() && lane.handed == lane.resolved;
      if (is_over && consumer_) consumer_->OnDone(lane.id);
      entry = is_over ? lanes.erase(entry) : std::next(entry);
    }
  }

  Setting& setting_;
  Consumer* const consumer_;  // Null unless it is one.
  uint32_t last_lane_ = 0;
  std::map<uint64_t, Epoch> epochs_;
};

}  // namespace

std::unique_ptr<Feed> MakeOnDemandFeed(Setting& setting) {
  return std::make_unique<OnDemandFeed>(setting);
}

}  // namespace headrace::service
