#include "headrace/pipeline/dealing.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <queue>

#include "headrace/pipeline/lane_count.h"
#include "headrace/pipeline/output_count.h"

namespace headrace {
namespace {

// Some of a source's splits, numbered anew.
class SomeSplits final : public Splits {
 public:
  SomeSplits(std::shared_ptr<const Splits> all, std::vector<uint64_t> numbers)
      : all_(std::move(all)), numbers_(std::move(numbers)) {}

  CursorPtr Open(uint64_t split, uint64_t pass) const override {
    return all_->Open(numbers_[split], pass);
  }
  bool HasRows() const override { return all_->HasRows(); }

 private:
  std::shared_ptr<const Splits> all_;
  std::vector<uint64_t> numbers_;
};

std::vector<double> AsShares(std::vector<double> sizes) {
  const double total = std::accumulate(sizes.begin(), sizes.end(), 0.0);
  for (double& size : sizes) size /= total;
  return sizes;
}

SplitAssignment AssignmentOfInput(const Plan& plan) {
  return {.splits = plan.splits,
          .shuffled = plan.shuffle_splits,
          .interleaved = plan.interleaved,
          .marks = SplitAssignment::Marks::kUnread};
}

DealtSplits DealBySize(const std::shared_ptr<const Splits>& splits, std::span<const double> sizes,
                       const Plan& plan) {
  std::vector<std::vector<uint64_t>> numbers(plan.lanes);
  std::vector<double> totals(plan.lanes);
  std::vector<double> smallest(plan.lanes, HUGE_VAL);
  using Load = std::pair<double, uint32_t>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (uint32_t lane = 0; lane < plan.lanes; ++lane) loads.emplace(0, lane);
  for (uint64_t split = 0; split < sizes.size(); ++split) {
    const uint32_t lane = loads.top().second;
    const double size = std::max(1.0, sizes[split]);
    loads.pop();
    numbers[lane].push_back(split);
    smallest[lane] = std::min(smallest[lane], size);
    totals[lane] += size;
    loads.emplace(totals[lane], lane);
  }
  std::vector<CursorFactory> lanes;
  for (uint32_t lane = 0; lane < plan.lanes; ++lane) {
    SplitAssignment assignment = AssignmentOfInput(plan);
    assignment.splits = numbers[lane].size();
    assignment.smallest = smallest[lane] * static_cast<double>(assignment.splits) / totals[lane];
    lanes.push_back(
        ReadSplits(std::make_shared<SomeSplits>(splits, std::move(numbers[lane])), assignment));
  }
  return {[lanes = std::move(lanes)](uint32_t lane, uint64_t pass) { return lanes[lane](0, pass); },
          AsShares(std::move(totals))};
}

// For splits that count as equal, and for ranges.
DealtSplits DealInTurn(const std::shared_ptr<const Splits>& splits, const Plan& plan) {
  const bool has_ranges = plan.split_length > 0;
  SplitAssignment assignment = AssignmentOfInput(plan);
  assignment.lanes = plan.lanes;
  // A share that is smaller than it seems would be repeated more often than the others, unless the
  // lanes take turns at it. They can if all shares seem about equal.
  assignment.rotates = std::ranges::any_of(plan.lane_stages, &PlannedStage::Is<effect::Repeat>) &&
                       (has_ranges || plan.splits >= kSplitsForEvenShare * plan.lanes);
  std::vector<double> sizes(plan.lanes, 1);
  if (!assignment.rotates && plan.splits > 0 && plan.length != kEndless) {
    const uint64_t length = std::max<uint64_t>(plan.split_length, 1);
    for (uint32_t lane = 0; lane < plan.lanes; ++lane) {
      const bool has_last = (plan.splits - 1) % plan.lanes == lane;
      const uint64_t missing = has_last ? plan.splits * length - plan.length : 0;
      sizes[lane] =
          static_cast<double>(DivideUp(plan.splits - lane, plan.lanes) * length - missing);
    }
  }
  return {ReadSplits(splits, assignment), AsShares(std::move(sizes))};
}

// The mix's position then ends the lane's, even once the mix has ended. See mix_position.h.
DealtSplits DealMixedLanes(const Source& source, const Plan& plan) {
  return {[splits = source.splits, count = plan.splits](uint32_t lane, uint64_t pass) {
            return splits->Open(lane % count, pass);
          },
          AsShares(source.split_sizes)};
}

}  // namespace

DealtSplits DealSplits(const Source& source, const v1::Source& description, const Plan& plan) {
  const bool on_demand = plan.on_demand && !plan.has_shard_point;
  const std::span<const uint64_t> lengths = SplitLengthsOf(description);
  if (!plan.is_v1 && !on_demand && plan.split_length == 0 && !plan.inputs.empty()) {
    return DealMixedLanes(source, plan);
  }
  if (!plan.is_v1 && plan.is_input) {
    std::vector<double> sizes(lengths.begin(), lengths.end());
    if (sizes.empty()) sizes = source.split_sizes;
    if (sizes.empty() || sizes.size() != plan.splits) return DealInTurn(source.splits, plan);
    return DealBySize(source.splits, sizes, plan);
  }
  using enum SplitAssignment::Marks;
  // Before a shard point, every lane reads everything.
  return {ReadSplits(source.splits, {.splits = plan.splits,
                                     .lanes = plan.has_shard_point ? 1 : plan.lanes,
                                     .shuffled = plan.shuffle_splits,
                                     .on_demand = on_demand,
                                     .lengths = plan.outputs ? lengths : lengths.first(0),
                                     .interleaved = plan.interleaved,
                                     .marks = plan.periods ? kPeriods : kNone})};
}

}  // namespace headrace
