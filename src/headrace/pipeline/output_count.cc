#include "headrace/pipeline/output_count.h"

#include <algorithm>

#include "headrace/pipeline/split_cursor.h"

namespace headrace {
namespace {

// Each pass of each lane is counted by itself.
constexpr uint64_t kLanePassesMax = 1 << 20;

bool IsCountable(const Plan& plan) {
  uint64_t passes = plan.lanes;
  for (const PlannedStage& planned : plan.lane_stages) {
    if (const auto* repeat = planned.As<effect::Repeat>()) {
      if (repeat->passes > kLanePassesMax / passes) return false;
      passes *= std::max<uint64_t>(repeat->passes, 1);
    } else if (const auto* batch = planned.As<effect::Batch>()) {
      if (batch->has_buckets()) return false;
    } else if (!planned.Is<effect::OneToOne, effect::Shuffle, effect::Slice, effect::Stride,
                           effect::ShardPoint>()) {
      return false;
    }
  }
  return !plan.on_demand && plan.round_size == 0;
}

// What `stages` give in one pass of one lane.
uint64_t CountInLane(std::span<const PlannedStage> stages, const Plan& plan,
                     std::span<const uint64_t> shares, uint32_t lane, uint64_t pass) {
  if (stages.empty()) return shares[ShareOfLane(lane, pass, shares.size())];
  const PlannedStage& last = stages.back();
  const std::span before = stages.first(stages.size() - 1);
  if (const auto* repeat = last.As<effect::Repeat>()) {
    uint64_t count = 0;
    for (uint64_t i = 0; i < repeat->passes; ++i) {
      count += CountInLane(before, plan, shares, lane, InnerPass(pass, i));
    }
    return count;
  }
  const uint64_t count = CountInLane(before, plan, shares, lane, pass);
  if (last.Is<effect::OneToOne>()) return count;
  if (last.Is<effect::ShardPoint>()) {  // As in SelectInTurn.
    const uint64_t first = (lane + pass % plan.lanes) % plan.lanes;
    return DivideUp(count - std::min(count, first), plan.lanes);
  }
  return last.kind->random_access.get()->length(last.stage, count).value_or(0);
}

}  // namespace

std::optional<uint64_t> CountLaneOutputs(const Plan& plan,
                                         std::span<const uint64_t> split_lengths) {
  if (split_lengths.empty() || split_lengths.size() != plan.splits || !IsCountable(plan)) {
    return std::nullopt;
  }
  const std::vector<uint64_t> shares =
      LengthsOfShares(split_lengths, plan.has_shard_point ? 1 : plan.lanes, plan.shuffle_splits);
  uint64_t count = 0;
  for (uint32_t lane = 0; lane < plan.lanes; ++lane) {
    count += CountInLane(plan.lane_stages, plan, shares, lane, 0);
  }
  return std::min(plan.take, count - std::min(count, plan.skip));
}

}  // namespace headrace
