#include "headrace/service/reader/on_demand_lanes.h"

#include <algorithm>

#include "headrace/service/unassigned_splits.h"

namespace headrace::service {
namespace {

// Ranks do not coordinate their choice of workers, so each uses at least 1/4 of all threads.
constexpr uint32_t kRanksPerWorkerMax = 4;

// If a lane of an endless repeat has read this many splits without giving a batch, it never will.
uint64_t EmptySplitsMax(const Plan& plan) {
  if (plan.on_demand_splits != kEndless || plan.has_shard_point || plan.length == kEndless)
    return kEndless;
  __uint128_t splits = __uint128_t{32} * plan.splits + 100'000;
  for (const PlannedStage& planned : plan.lane_stages) {
    if (const auto* shuffle = planned.As<effect::Shuffle>()) splits += shuffle->window;
    if (const auto* batch = planned.As<effect::Batch>()) {
      splits += batch->has_buckets() ? batch->window : batch->size;
    }
  }
  return static_cast<uint64_t>(std::min<__uint128_t>(splits, kEndless));
}

}  // namespace

size_t OnDemandLanes::Wanted(const ReadContext& context) {
  const auto& [ready, loading, stalled, changes] = context.workers;
  if (context.division.sharding() == v1::Division::OFF) {
    return std::min<size_t>(ready.size() + loading.size(), kLanesMax);
  }
  if (context.division.lanes() > 0) return context.plan.lanes;
  size_t threads = 0;
  for (const auto& [worker, count] : ready) threads += count;
  for (const auto& [worker, count] : loading) threads += count;
  const uint32_t ranks = std::min(context.options.share.world_size, kRanksPerWorkerMax);
  return std::min<size_t>(DivideUp(threads, ranks), context.plan.lanes);
}

bool OnDemandLanes::exhausted() const {
  const auto is_done = [](const auto& entry) { return entry.second.done(); };
  return copies_ > 0 && exhausted_.size() >= copies_ && std::ranges::all_of(lanes_, is_done);
}

std::optional<PendingBatch> OnDemandLanes::NextBatch() {
  auto entry = lanes_.upper_bound(last_resolved_);
  for (size_t tried = 0; tried < lanes_.size(); ++tried, ++entry) {
    if (entry == lanes_.end()) entry = lanes_.begin();
    auto& [number, lane] = *entry;
    const LaneLog& log = lane.follower.log();
    if (lane.resolved < log.known()) {
      last_resolved_ = number;
      const uint64_t index = lane.resolved++;
      return PendingBatch{
          .epoch = epoch_, .index = index, .lane = number, .bytes = log.At(index).bytes};
    }
    if (lane.follower.end() && !lane.follower.end()->ok()) {
      return PendingBatch{
          .epoch = epoch_, .index = lane.resolved, .lane = number, .result = *lane.follower.end()};
    }
  }
  return std::nullopt;
}

// The variant is the lane's number XOR the reader's seed, so no other reader has the same one.
OnDemandLanes::Lane& OnDemandLanes::Open(uint32_t copy, LaneLog log) {
  v1::LaneRef ref;
  ref.set_epoch(epoch_);
  ref.set_lane(copy);
  ref.set_variant(context_.seed ^ ++last_number_);
  placed_under_.reset();
  const uint64_t first = log.known();
  return lanes_
      .emplace(last_number_, Lane{.follower = {last_number_, ref, std::move(log)},
                                  .id = last_number_,
                                  .resolved = first,
                                  .handed = first})
      .first->second;
}

OnDemandLanes::Lane* OnDemandLanes::Find(const v1::LaneRef& ref) {
  const auto found = lanes_.find(static_cast<uint32_t>(ref.variant() ^ context_.seed));
  return found == lanes_.end() ? nullptr : &found->second;
}

void OnDemandLanes::Arrange(bool may_open) {
  if (placed_under_ == context_.workers.changes) return;
  const size_t wanted = may_open ? Wanted(context_) : 0;
  if (WholeCopies()) {
    while (copies_ < wanted) Open(copies_++, LaneLog());
  } else if (exhausted_.empty()) {
    copies_ = 1;
    while (lanes_.size() < wanted) Open(0, LaneLog());
  }
  Place();
  placed_under_ = context_.workers.changes;
}

void OnDemandLanes::Place() {
  const auto& [ready, loading, stalled, changes] = context_.workers;
  std::map<WorkerId, double> loads;  // Lanes per thread.
  const auto weight = [&](WorkerId worker) {
    if (WholeCopies()) return 1.0;
    return 1.0 / (context_.workers.ready.contains(worker) ? context_.workers.ready.at(worker)
                                                          : context_.workers.loading.at(worker));
  };
  for (const auto& [worker, threads] : ready) loads[worker] = 0;
  for (const auto& [worker, threads] : loading) loads[worker] = 0;
  if (loads.empty()) return;
  for (const auto& [number, lane] : lanes_) {
    if (loads.contains(lane.target) && !lane.done()) loads[lane.target] += weight(lane.target);
  }
  for (auto& [number, lane] : lanes_) {
    // A finished lane keeps a worker, which may have to compute its pending batches again.
    if (lane.done() && ready.contains(lane.target)) continue;
    const bool is_new = lane.granted == 0;
    // With whole copies, all consumers break ties alike, so that each copy runs on one worker.
    const auto rank = [&](const auto& entry) {
      const bool would_wait = !is_new && !context_.workers.ready.contains(entry.first);
      return std::tuple(would_wait, entry.second + weight(entry.first),
                        MixKey(WholeCopies() ? 0 : context_.seed, entry.first));
    };
    auto& [best, load] = *std::ranges::min_element(loads, {}, rank);
    if (const auto target = loads.find(lane.target); target != loads.end()) {
      const bool keeps_waiting = !ready.contains(lane.target) && !is_new && ready.contains(best);
      const bool relieves = ready.contains(best) && load + weight(best) + 1e-9 < target->second;
      if (!keeps_waiting && !relieves) continue;
      target->second -= weight(lane.target);
    }
    lane.target = best;
    load += weight(best);
  }
}

void OnDemandLanes::Ask(v1::Claim& claim) {
  for (auto& [number, lane] : lanes_) {
    if (lane.follower.splits().closed() || !context_.workers.ready.contains(lane.target)) continue;
    const uint64_t reached = std::max<uint64_t>(lane.reached, 1);
    const uint64_t need = reached - std::min(reached, lane.granted);
    const bool is_low = lane.ahead > 0 && lane.granted <= reached + lane.ahead / 2;
    if (need == 0 && (!is_low || lane.asked_at == reached)) continue;
    lane.asked_at = reached;
    v1::Claim::Ask& ask = *claim.add_asks();
    ask.set_copy(lane.follower.ref().lane());
    ask.set_need(need);
    ask.set_want(reached + lane.ahead - lane.granted);
    ask.set_lane(number);
  }
}

void OnDemandLanes::OnGrant(const v1::Grant& grant, const v1::Claim& claim) {
  for (int i = 0; i < grant.ranges_size(); ++i) {
    const v1::Grant::Range& range = grant.ranges(i);
    if (range.last()) exhausted_.insert(range.copy());
    // A lane that has ended since the claim has found that these splits do not exist, and all lanes
    // were closed then. A closed lane must not grow, or a replay would differ.
    const auto lane = lanes_.find(claim.asks(i).lane());
    if (lane == lanes_.end() || range.count() == 0) continue;
    if (lane->second.follower.end() || lane->second.follower.splits().closed()) continue;
    lane->second.follower.splits().add_firsts(range.first());
    lane->second.follower.splits().add_counts(range.count());
    lane->second.granted += range.count();
  }
  CloseExhausted();
  if (!grant.has_unfinished()) return;
  const v1::UnfinishedLane& unfinished = grant.unfinished();
  Lane& lane =
      Open(unfinished.copy(),
           LaneLog(unfinished.index(), BatchRecord::Pack(ToPosition(unfinished.position()))));
  lane.id = AdoptedLaneId(grant);
  lane.follower.splits() = unfinished.splits();
  lane.follower.splits().set_closed(true);
  for (uint64_t count : unfinished.splits().counts()) lane.granted += count;
}

void OnDemandLanes::CloseExhausted() {
  for (auto& [number, lane] : lanes_) {
    if (!exhausted_.contains(lane.follower.ref().lane())) continue;
    lane.follower.splits().set_closed(true);
    if (lane.granted == 0) lane.follower.End({});
  }
}

// Each time that a lane has to wait for a split, its reserve doubles: 1, 2, 4 and so on.
void OnDemandLanes::OnSplitRequest(Lane& lane, uint64_t reached) {
  if (reached <= lane.reached) return;
  lane.reached = reached;
  if (lane.follower.log().known() == 0 && reached > EmptySplitsMax(context_.plan)) {
    lane.follower.End(
        DataError("repeat() has nothing to repeat: ", reached, " splits in a row gave no batch"));
  }
  if (reached > lane.granted) lane.ahead = std::clamp<uint64_t>(2 * lane.ahead, 1, kGrantMax);
}

// With a shard point, only the lanes can tell how many splits there are. A lane that ends although
// it was not closed has found the end of its copy.
void OnDemandLanes::OnEnd(const Lane& lane) {
  if (lane.follower.splits().closed() || !lane.follower.end()->ok()) return;
  exhausted_.insert(lane.follower.ref().lane());
  CloseExhausted();
}

}  // namespace headrace::service
