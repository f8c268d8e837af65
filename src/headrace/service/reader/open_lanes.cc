#include "headrace/service/reader/open_lanes.h"

#include <algorithm>

#include "headrace/service/stock.h"

namespace headrace::service {
namespace {

// Ranks choose their workers without knowing of each other, so each takes more than its share.
constexpr uint32_t kRanksPerWorkerMax = 4;

// If a lane has had this many pieces of an endless repeat without giving a batch, it never will.
uint64_t BarrenPieces(const Plan& plan) {
  if (plan.pieces != kEndless || plan.has_mark || plan.length == kEndless) return kEndless;
  __uint128_t pieces = __uint128_t{32} * plan.splits + 100'000;
  for (const PlannedStage& planned : plan.lane_stages) {
    const v1::Stage& stage = planned.stage;
    pieces += stage.shuffle().window_samples() + stage.bucket().window().window_samples() +
              stage.batch().size();
  }
  return static_cast<uint64_t>(std::min<__uint128_t>(pieces, kEndless));
}

}  // namespace

size_t OpenLanes::Wanted(const Setting& setting) {
  const auto& [ready, coming, stalled, changes] = setting.workers;
  if (setting.division.sharding() == v1::Division::OFF) {
    return std::min<size_t>(ready.size() + coming.size(), kLanesMax);
  }
  if (setting.division.lanes() > 0) return setting.plan.lanes;
  size_t threads = 0;
  for (const auto& [worker, count] : ready) threads += count;
  for (const auto& [worker, count] : coming) threads += count;
  const uint32_t ranks = std::min(setting.options.share.world_size, kRanksPerWorkerMax);
  return std::min<size_t>(DivideUp(threads, ranks), setting.plan.lanes);
}

bool OpenLanes::spent() const {
  const auto is_done = [](const auto& entry) { return entry.second.done(); };
  return copies_ > 0 && exhausted_.size() >= copies_ && std::ranges::all_of(lanes_, is_done);
}

std::optional<Slot> OpenLanes::NextSlot() {
  auto entry = lanes_.upper_bound(last_resolved_);
  for (size_t tried = 0; tried < lanes_.size(); ++tried, ++entry) {
    if (entry == lanes_.end()) entry = lanes_.begin();
    auto& [number, lane] = *entry;
    const LaneLog& log = lane.track.log();
    if (lane.resolved < log.known()) {
      last_resolved_ = number;
      const uint64_t index = lane.resolved++;
      return Slot{
          .epoch = epoch_, .index = index, .lane = number, .bytes = log.SizeOf(index).bytes};
    }
    if (log.end() && !log.end()->ok()) {
      return Slot{.epoch = epoch_, .index = lane.resolved, .lane = number, .result = *log.end()};
    }
  }
  return std::nullopt;
}

// The variant is the lane's number, masked so that no other reader has it.
OpenLanes::Lane& OpenLanes::Open(uint32_t copy, LaneLog log) {
  v1::LaneRef ref;
  ref.set_epoch(epoch_);
  ref.set_lane(copy);
  ref.set_variant(setting_.seed ^ ++last_number_);
  placed_under_.reset();
  const uint64_t first = log.known();
  return lanes_
      .emplace(last_number_, Lane{.track = {ref, std::move(log)},
                                  .id = last_number_,
                                  .resolved = first,
                                  .handed = first})
      .first->second;
}

OpenLanes::Lane* OpenLanes::Find(const v1::LaneRef& ref) {
  const auto found = lanes_.find(static_cast<uint32_t>(ref.variant() ^ setting_.seed));
  return found == lanes_.end() ? nullptr : &found->second;
}

void OpenLanes::Arrange(bool may_open) {
  if (placed_under_ == setting_.workers.changes) return;
  const size_t wanted = may_open ? Wanted(setting_) : 0;
  if (WholeCopies()) {
    while (copies_ < wanted) Open(copies_++, {});
  } else if (exhausted_.empty()) {
    copies_ = 1;
    while (lanes_.size() < wanted) Open(0, {});
  }
  Place();
  placed_under_ = setting_.workers.changes;
}

void OpenLanes::Place() {
  const auto& [ready, coming, stalled, changes] = setting_.workers;
  std::map<WorkerId, double> loads;  // In lanes for each thread.
  const auto weight = [&](WorkerId worker) {
    if (WholeCopies()) return 1.0;
    return 1.0 / (setting_.workers.ready.contains(worker) ? setting_.workers.ready.at(worker)
                                                          : setting_.workers.coming.at(worker));
  };
  for (const auto& [worker, threads] : ready) loads[worker] = 0;
  for (const auto& [worker, threads] : coming) loads[worker] = 0;
  if (loads.empty()) return;
  for (const auto& [number, lane] : lanes_) {
    if (loads.contains(lane.home) && !lane.done()) loads[lane.home] += weight(lane.home);
  }
  for (auto& [number, lane] : lanes_) {
    // One that is done may still have to compute the batches of its slots again.
    if (lane.done() && ready.contains(lane.home)) continue;
    const bool is_new = lane.granted == 0;
    // Consumers of whole copies break ties alike, so that each copy has one worker.
    const auto rank = [&](const auto& entry) {
      const bool would_wait = !is_new && !setting_.workers.ready.contains(entry.first);
      return std::tuple(would_wait, entry.second + weight(entry.first),
                        MixKey(WholeCopies() ? 0 : setting_.seed, entry.first));
    };
    auto& [best, load] = *std::ranges::min_element(loads, {}, rank);
    if (const auto home = loads.find(lane.home); home != loads.end()) {
      const bool keeps_waiting = !ready.contains(lane.home) && !is_new && ready.contains(best);
      const bool relieves = ready.contains(best) && load + weight(best) + 1e-9 < home->second;
      if (!keeps_waiting && !relieves) continue;
      home->second -= weight(lane.home);
    }
    lane.home = best;
    load += weight(best);
  }
}

void OpenLanes::Ask(v1::Claim& claim) {
  for (auto& [number, lane] : lanes_) {
    if (lane.track.pieces().closed() || !setting_.workers.ready.contains(lane.home)) continue;
    const uint64_t reached = std::max<uint64_t>(lane.reached, 1);
    const uint64_t need = reached - std::min(reached, lane.granted);
    const bool is_low = lane.ahead > 0 && lane.granted <= reached + lane.ahead / 2;
    if (need == 0 && (!is_low || lane.asked_at == reached)) continue;
    lane.asked_at = reached;
    v1::Claim::Ask& ask = *claim.add_asks();
    ask.set_copy(lane.track.ref().lane());
    ask.set_need(need);
    ask.set_wish(reached + lane.ahead - lane.granted);
    ask.set_lane(number);
  }
}

void OpenLanes::OnGrant(const v1::Grant& grant, const v1::Claim& claim) {
  for (int i = 0; i < grant.ranges_size(); ++i) {
    const v1::Grant::Range& range = grant.ranges(i);
    if (range.last()) exhausted_.insert(range.copy());
    // If a lane has ended meanwhile, it has found that these pieces do not exist. The other lanes
    // were closed then, and one that looked for more on a second run would save another position.
    const auto lane = lanes_.find(claim.asks(i).lane());
    if (lane == lanes_.end() || range.count() == 0) continue;
    if (lane->second.track.log().end() || lane->second.track.pieces().closed()) continue;
    lane->second.track.pieces().add_firsts(range.first());
    lane->second.track.pieces().add_counts(range.count());
    lane->second.granted += range.count();
  }
  CloseExhausted();
  if (!grant.has_remnant()) return;
  const v1::Remnant& remnant = grant.remnant();
  Lane& lane = Open(remnant.copy(), {remnant.index(), ToPosition(remnant.position())});
  lane.id = RemnantLane(grant);
  lane.track.pieces() = remnant.pieces();
  lane.track.pieces().set_closed(true);
  for (uint64_t count : remnant.pieces().counts()) lane.granted += count;
}

void OpenLanes::CloseExhausted() {
  for (auto& [number, lane] : lanes_) {
    if (!exhausted_.contains(lane.track.ref().lane())) continue;
    lane.track.pieces().set_closed(true);
    if (lane.granted == 0) lane.track.log().End({});
  }
}

// A lane that had to wait gets twice as many pieces ahead, until that no longer happens.
void OpenLanes::OnHunger(Lane& lane, uint64_t reached) {
  if (reached <= lane.reached) return;
  lane.reached = reached;
  if (lane.track.log().known() == 0 && reached > BarrenPieces(setting_.plan)) {
    lane.track.log().End(
        DataError("repeat() has nothing to repeat: ", reached, " splits in a row gave no batch"));
  }
  if (reached > lane.granted) lane.ahead = std::clamp<uint64_t>(2 * lane.ahead, 1, kGrantMax);
}

// Only the lanes can find the end of the samples at a mark. The one that does is not closed.
void OpenLanes::OnEnd(const Lane& lane) {
  if (lane.track.pieces().closed() || !lane.track.log().end()->ok()) return;
  exhausted_.insert(lane.track.ref().lane());
  CloseExhausted();
}

}  // namespace headrace::service
