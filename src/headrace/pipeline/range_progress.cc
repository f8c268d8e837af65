#include "headrace/pipeline/range_progress.h"

#include <algorithm>

namespace headrace {
namespace {

// The merge keeps lanes far closer than this.
constexpr uint64_t kPassesApartMax = 64;
constexpr uint64_t kRangesApartMax = 1 << 24;

}  // namespace

std::vector<RangeProgress> FindRangeProgress(const Plan& plan, std::span<const Reach> reaches) {
  std::vector<RangeProgress> lanes;
  for (const Reach& reach : reaches) {
    const __uint128_t turn = reach.count / plan.split_length;
    const __uint128_t range =
        turn * reaches.size() + ShareOfLane(lanes.size(), reach.pass, reaches.size());
    const __uint128_t index = range * plan.split_length + reach.count % plan.split_length;
    const uint64_t end = std::min(plan.length, kLengthMax);
    lanes.push_back({reach.pass, static_cast<uint64_t>(std::min<__uint128_t>(index, end))});
  }
  return lanes;
}

uint64_t CountIndicesRead(const Plan& plan, std::span<const RangeProgress> lanes) {
  const uint64_t round = lanes.size() * plan.split_length;
  const auto count_below = [&](uint32_t lane, uint64_t pass, uint64_t index) {
    const uint64_t first = ShareOfLane(lane, pass, lanes.size()) * plan.split_length;
    return index / round * plan.split_length +
           std::clamp(index % round, first, first + plan.split_length) - first;
  };
  const uint64_t passes = std::ranges::min(lanes, {}, &RangeProgress::pass).pass;
  uint64_t count = passes * plan.length;
  for (uint32_t lane = 0; lane < lanes.size(); ++lane) {
    const auto [pass, index] = lanes[lane];
    count += count_below(lane, pass, index);
    if (pass > passes) count += (pass - passes) * count_below(lane, passes, plan.length);
  }
  return count;
}

const InputTally* RangeTally::Update(std::vector<RangeProgress> lanes) {
  if (IsNear(lanes)) {
    for (uint32_t lane = 0; lane < lanes.size(); ++lane) {
      AddShare(ShareOfLane(lane, lanes[lane].pass, lanes.size()), lanes.size(),
               counted_[lane].index, lanes[lane].index);
    }
  } else {
    counted_.clear();
    tally_ = InputTally(plan_);
    const auto [first, last] = std::ranges::minmax(lanes, {}, &RangeProgress::pass);
    if (last.pass - first.pass > kPassesApartMax) return nullptr;
    if (last.pass > 0 && plan_.length == kEndless) return nullptr;
    tally_.AddOutputs(0, plan_.length, first.pass);
    for (uint64_t later = 0; later <= last.pass - first.pass; ++later) {
      if (!AddPass(lanes, first.pass + later)) return nullptr;
    }
  }
  counted_ = std::move(lanes);
  return &tally_;
}

// Whether going on from the last call is possible, and less work than starting again.
bool RangeTally::IsNear(std::span<const RangeProgress> lanes) const {
  if (counted_.size() != lanes.size()) return false;
  const uint64_t slowest = std::ranges::min(lanes, {}, &RangeProgress::index).index;
  __uint128_t since = 0;
  __uint128_t apart = 0;
  for (size_t i = 0; i < lanes.size(); ++i) {
    if (lanes[i].pass != counted_[i].pass || lanes[i].index < counted_[i].index) return false;
    since += lanes[i].index - counted_[i].index;
    apart += lanes[i].index - slowest;
  }
  return since <= apart && since / lanes.size() / plan_.split_length <= kRangesApartMax;
}

// All indices below the slowest lane's are one range.
bool RangeTally::AddPass(std::span<const RangeProgress> lanes, uint64_t pass) {
  std::vector<uint64_t> ends;
  for (const RangeProgress& lane : lanes) {
    const uint64_t other = lane.pass > pass ? plan_.length : 0;
    ends.push_back(lane.pass == pass ? lane.index : other);
  }
  const auto [slowest, fastest] = std::ranges::minmax(ends);
  if ((fastest - slowest) / plan_.split_length > kRangesApartMax) return false;
  tally_.AddOutputs(0, slowest);
  for (uint32_t lane = 0; lane < lanes.size(); ++lane) {
    AddShare(ShareOfLane(lane, pass, lanes.size()), lanes.size(), slowest, ends[lane]);
  }
  return true;
}

void RangeTally::AddShare(uint64_t share, uint64_t shares, uint64_t begin, uint64_t end) {
  const uint64_t length = plan_.split_length;
  const uint64_t round = shares * length;
  for (uint64_t first = begin / round * round + share * length; first < end; first += round) {
    tally_.AddOutputs(std::max(first, begin), std::min(first + length, end));
  }
}

}  // namespace headrace
