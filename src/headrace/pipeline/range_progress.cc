#include "headrace/pipeline/range_progress.h"

#include <algorithm>

#include "headrace/pipeline/course_reading.h"

namespace headrace {
namespace {

constexpr size_t kRepeatWords = 2;  // Its pass comes first.
// The merge keeps lanes far closer than this.
constexpr uint64_t kPassesApartMax = 64;
constexpr uint64_t kRangesApartMax = 1 << 24;

bool SavesNoWords(const PlannedStage& planned) {
  const auto* batch = planned.As<effect::Batch>();
  return planned.Is<effect::OneToOne, effect::Filter, effect::Partition>() ||
         (batch && !batch->has_buckets());
}

}  // namespace

std::optional<uint64_t> FindLanePass(const Plan& plan, CursorWords position, size_t source_words) {
  const PlannedStages& stages = plan.lane_stages;
  const auto repeat = std::ranges::find_if(stages, &PlannedStage::Is<effect::Repeat>);
  if (repeat == stages.end() || position.empty()) return 0;
  if (std::all_of(repeat + 1, stages.end(), SavesNoWords)) return position[0];
  if (std::any_of(repeat + 1, stages.end(), std::mem_fn(&PlannedStage::Is<effect::Repeat>)) ||
      !std::all_of(stages.begin(), repeat, SavesNoWords) ||
      position.size() < source_words + kRepeatWords) {
    return std::nullopt;
  }
  return position[position.size() - source_words - kRepeatWords];
}

// Before its PhasePlace, a position has the number of ranges begun and a zero or, if a range is
// open, with that number, a one, the range's turn and the indices read of it, which are never zero.
std::optional<std::vector<RangeProgress>> FindRangeProgress(
    const Plan& plan, std::span<const CursorWords> positions) {
  std::vector<RangeProgress> lanes(positions.size());
  for (uint32_t lane = 0; lane < lanes.size(); ++lane) {
    if (positions[lane].size() < 2 + PhasePlace::kWords) continue;
    const CursorWords words = positions[lane].first(positions[lane].size() - PhasePlace::kWords);
    // The source's numbers begin with its phase.
    const std::optional<uint64_t> pass = FindLanePass(plan, words, words.back() == 0 ? 3 : 5);
    if (!pass) return std::nullopt;
    const __uint128_t turn = std::min(words[words.size() - 2], kLengthMax);
    const __uint128_t range = turn * lanes.size() + ShareOfLane(lane, *pass, lanes.size());
    const __uint128_t index = range * plan.split_length + words.back();
    lanes[lane] = {*pass, static_cast<uint64_t>(
                              std::min<__uint128_t>(index, std::min(plan.length, kLengthMax)))};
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
