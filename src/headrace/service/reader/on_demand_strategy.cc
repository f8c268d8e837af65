// The strategy for unordered reads. It takes batches from the reader's own lanes as they come, and
// claims splits for those lanes: from the dispatcher for a consumer, and otherwise locally.
#include <algorithm>

#include "headrace/service/reader/on_demand_lanes.h"
#include "headrace/service/unassigned_splits.h"

namespace headrace::service {
namespace {

class OnDemandStrategy final : public FetchStrategy {
 public:
  explicit OnDemandStrategy(ReadContext& context)
      : context_(context), consumer_(context.consumer ? &*context.consumer : nullptr) {}

  size_t Width() const override { return OnDemandLanes::Wanted(context_); }
  size_t Depth(size_t chunk) const override { return 2 * Width() * chunk + 2; }

  void Restart(const v1::Bookmark&) override {
    epochs_.clear();
    if (consumer_) consumer_->Release();
  }

  std::optional<PendingBatch> Resolve(uint64_t number, uint64_t) override {
    Epoch& epoch = epochs_.try_emplace(number, number, context_, last_lane_).first->second;
    std::optional<PendingBatch> pending = epoch.open.NextBatch();
    if (!pending && epoch.open.exhausted() && (epoch.end_confirmed || !consumer_)) {
      pending = PendingBatch{.epoch = number, .ends_epoch = true};
    }
    epoch.finished = pending && !pending->awaited();
    return pending;
  }

  void Request(BatchQueue& queue, const FetchLimits& limits, Requests& requests) override {
    for (uint64_t ticket : queue.TicketsFrom(next_ticket_)) {
      const PendingBatch& pending = *queue.Find(ticket);
      if (!pending.awaited()) continue;
      epochs_.at(pending.epoch).open.lanes().at(pending.lane).follower.Await(ticket);
    }
    next_ticket_ = queue.end_ticket();
    FollowRequests follows;
    for (auto entry = epochs_.begin(); entry != epochs_.end();) {
      auto& [number, epoch] = *entry;
      epoch.open.Arrange(/*may_open=*/!epoch.finished);
      if (!epoch.finished) Claim(number, epoch);
      Update(epoch, queue, epoch.finished ? 0 : limits.room, follows);
      if (!epoch.finished && epoch.open.lanes().empty()) Claim(number, epoch);
      entry =
          epoch.finished && epoch.open.lanes().empty() ? epochs_.erase(entry) : std::next(entry);
    }
    follows.MoveTo(requests);
    if (!consumer_) return;
    if (consumer_->OwesAck()) consumer_->Open({});
    if (std::optional<v1::Claim> claim = consumer_->TakeUnsent()) {
      *requests.emplace_back(WorkerId::kNone, v1::Header()).second.mutable_claim() =
          *std::move(claim);
    }
  }

  void OnTaken(PendingBatch& pending) override {
    if (pending.ends_epoch) return;
    OnDemandLanes::Lane& lane = epochs_.at(pending.epoch).open.lanes().at(pending.lane);
    lane.handed = pending.index + 1;
    if (consumer_)
      consumer_->OnTaken(lane.id, lane.handed, lane.follower.log().Before(lane.handed));
  }

  std::vector<LaneKey> Unfinished() const override {
    std::vector<LaneKey> keys;
    for (const auto& [number, epoch] : epochs_) {
      for (const auto& [id, lane] : epoch.open.lanes()) keys.push_back(KeyOf(lane.follower.ref()));
    }
    return keys;
  }

  Wait Waiting(uint64_t number, const PendingBatch* pending) const override {
    const auto epoch = epochs_.find(number);
    if (epoch == epochs_.end()) return {"the first batch"};
    const v1::Claim* claim = consumer_ ? consumer_->open_claim() : nullptr;
    if (claim && claim->awaits_end()) return {"other consumers to hand out the rest of the epoch"};
    if (consumer_ && pending && pending->result)
      return {"the dispatcher to note what has been handed out"};
    const bool asks = claim && !claim->asks().empty();
    Wait wait{asks ? "the dispatcher to grant more of the data" : "a batch"};
    for (const auto& [id, lane] : epoch->second.open.lanes()) {
      const bool has_splits = lane.granted > 0 && (lane.reached <= lane.granted || !claim);
      if (pending ? pending->lane != id : lane.done() || (claim && !has_splits)) continue;
      const WorkerId worker = lane.follower.worker();
      return {lane.follower.Name(pending ? pending->index : lane.resolved),
              worker == WorkerId::kNone ? lane.target : worker, lane.follower.crashes()};
    }
    return wait;
  }

  bool Follows(WorkerId worker) const override {
    for (const auto& [number, epoch] : epochs_) {
      for (const auto& [id, lane] : epoch.open.lanes()) {
        if (lane.follower.IsAt(worker)) return true;
      }
    }
    return false;
  }

  Status OnMessage(WorkerId from, const v1::Header& header) override {
    if (header.has_grant()) return OnGrant(header.grant());
    if (header.has_lane_report()) return OnReport(from, header.lane_report());
    if (!header.has_split_request()) return {};
    const v1::LaneRef& ref = header.split_request().lane();
    const auto epoch = epochs_.find(ref.epoch());
    OnDemandLanes::Lane* lane = epoch == epochs_.end() ? nullptr : epoch->second.open.Find(ref);
    if (lane) epoch->second.open.OnSplitRequest(*lane, header.split_request().reached());
    return {};
  }

  int OnWorkerLost(const WorkerLoss& loss, BatchQueue& queue) override {
    int most = 0;
    for (auto& [number, epoch] : epochs_) {
      for (auto& [id, lane] : epoch.open.lanes()) {
        most = std::max(most, lane.follower.OnWorkerLost(loss, queue));
      }
    }
    return most;
  }

 private:
  struct Epoch {
    Epoch(uint64_t number, const ReadContext& context, uint32_t& last_lane)
        : open(number, context, last_lane) {}

    OnDemandLanes open;
    UnassignedSplits unassigned;  // Unused by a consumer.
    bool end_confirmed = false;   // The dispatcher said that no consumer has anything left.
    bool finished = false;        // Resolve has returned the end, or an error.
  };

  Status OnReport(WorkerId from, const v1::LaneReport& report) {
    for (auto& [number, epoch] : epochs_) {
      auto& lanes = epoch.open.lanes();
      HR_RETURN_IF_ERROR(LaneFollower::OnReport(from, report, [&](uint64_t id) {
        const auto lane = lanes.find(id);
        return lane == lanes.end() ? nullptr : &lane->second.follower;
      }));
      for (const v1::LaneReport::End& end : report.ends()) {
        const auto lane = lanes.find(end.id());
        if (lane != lanes.end() && lane->second.follower.end()) epoch.open.OnEnd(lane->second);
      }
    }
    return {};
  }

  void Claim(uint64_t number, Epoch& epoch) {
    if (consumer_ && consumer_->open_claim()) return;
    v1::Claim claim;
    claim.set_epoch(number);
    epoch.open.Ask(claim);
    claim.set_awaits_end(consumer_ && !consumer_->has_unacked_batch() && !epoch.end_confirmed &&
                         epoch.open.lanes().empty() && epoch.open.exhausted());
    if (claim.asks().empty() && !claim.awaits_end()) return;
    if (consumer_) return consumer_->Open(std::move(claim));
    const v1::Grant grant = epoch.unassigned.Offer(claim, context_.plan.on_demand_splits, 1);
    epoch.unassigned.Remove(grant);
    epoch.open.OnGrant(grant, claim);
  }

  Status OnGrant(const v1::Grant& grant) {
    const std::optional<v1::Claim> claim = consumer_ ? consumer_->OnGrant(grant) : std::nullopt;
    if (!claim || (claim->asks().empty() && !claim->awaits_end())) return {};
    const v1::SplitList& left = grant.unfinished().splits();
    const auto epoch = epochs_.find(claim->epoch());
    if (grant.ranges_size() != claim->asks_size() || left.firsts_size() != left.counts_size()) {
      return Error(StatusCode::kInternal, "the dispatcher's grant does not match the claim");
    }
    if (epoch == epochs_.end()) return {};
    epoch->second.open.OnGrant(grant, *claim);
    epoch->second.end_confirmed =
        claim->awaits_end() && !grant.has_unfinished() && !grant.has_others_taken();
    return {};
  }

  // A lane stays until all its batches are handed out, so that it can still be released to others.
  void Update(Epoch& epoch, BatchQueue& queue, size_t room, FollowRequests& follows) {
    auto& lanes = epoch.open.lanes();
    const auto is_live = [](const auto& entry) { return !entry.second.done(); };
    const uint64_t share =
        DivideUp(room, std::max<size_t>(1, std::ranges::count_if(lanes, is_live)));
    for (auto entry = lanes.begin(); entry != lanes.end();) {
      auto& [id, lane] = *entry;
      if (lane.granted > 0) {
        const bool is_ready = context_.workers.ready.contains(lane.target);
        const uint64_t need = lane.resolved + std::min<size_t>(room, 1);
        lane.follower.Update(is_ready ? lane.target : WorkerId::kNone,
                             {lane.resolved, need, need, lane.resolved + share, /*eager=*/true},
                             queue, follows);
      }
      lane.follower.log().ForgetBelow(lane.handed);
      const bool is_over = lane.done() && lane.follower.end()->ok() && lane.handed == lane.resolved;
      if (is_over && consumer_) consumer_->OnDone(lane.id);
      entry = is_over ? lanes.erase(entry) : std::next(entry);
    }
  }

  ReadContext& context_;
  Consumer* const consumer_;  // Null unless the reader is a consumer.
  uint32_t last_lane_ = 0;
  uint64_t next_ticket_ = 0;  // The first that no follower has been given.
  std::map<uint64_t, Epoch> epochs_;
};

}  // namespace

std::unique_ptr<FetchStrategy> MakeOnDemandStrategy(ReadContext& context) {
  return std::make_unique<OnDemandStrategy>(context);
}

}  // namespace headrace::service
