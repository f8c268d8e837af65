#include "headrace/service/reader/spread.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <queue>
#include <ranges>

namespace headrace::service {
namespace {

auto LastBatch(const PlannedStages& stages) {
  return std::ranges::find_if(stages.rbegin(), stages.rend(), &PlannedStage::Is<effect::Batch>);
}

// What the plan's last batch stage does with a short batch.
v1::Stage::Batch::Remainder LastRemainder(const Plan& plan) {
  for (const PlannedStages* stages : {&plan.lane_stages, &plan.indexed_stages}) {
    const auto last = LastBatch(*stages);
    if (last != stages->rend()) return last->As<effect::Batch>()->remainder;
  }
  return v1::Stage::Batch::KEEP;
}

// Groups batches into steps that each have a row for every rank, without adding a step.
class StepSearch {
 public:
  StepSearch(std::span<const uint64_t> rows, uint32_t ranks) : ranks_(ranks), before_(1) {
    std::partial_sum(rows.begin(), rows.end(), std::back_inserter(before_));
  }

  // The batches in the step that starts at `first`: one for each rank if the later steps allow it,
  // and otherwise the number whose rows are nearest to an even share.
  std::optional<size_t> LengthAt(size_t first) {
    if (const auto known = lengths_.find(first); known != lengths_.end()) return known->second;
    const size_t left = before_.size() - 1 - first;
    const size_t steps = DivideUp(left, ranks_);
    const uint64_t even = Rows(first, left) / steps;
    const auto excess = [&](size_t length) {
      return std::max(Rows(first, length), even) - std::min(Rows(first, length), even);
    };
    std::optional<size_t> best;
    for (size_t length = std::min(left, ranks_);
         length >= left - (steps - 1) * ranks_ && best != ranks_; --length) {
      if (Rows(first, length) < ranks_ || (length < left && !LengthAt(first + length))) continue;
      if (!best || excess(length) <= excess(*best)) best = length;
    }
    return lengths_[first] = best;
  }

 private:
  uint64_t Rows(size_t first, size_t length) const {
    return before_[first + length] - before_[first];
  }

  size_t ranks_;
  std::vector<uint64_t> before_;  // The rows before each batch, and then the total.
  std::map<size_t, std::optional<size_t>> lengths_;
};

}  // namespace

RankShare ResolveLastStep(RankShare share, const Plan& plan) {
  if (share.last_step != LastStep::kSpread) return share;
  const auto remainder = LastRemainder(plan);
  if (remainder == v1::Stage::Batch::DROP) share.last_step = LastStep::kDrop;
  if (remainder == v1::Stage::Batch::PAD || share.world_size == 1) share.last_step = LastStep::kPad;
  return share;
}

Cutting CuttingOf(const Plan& plan, const RankShare& share) {
  const PlannedStages& stages = plan.indexed() ? plan.indexed_stages : plan.lane_stages;
  const auto last = LastBatch(stages);
  if (share.last_step != LastStep::kSpread || last == stages.rend()) return Cutting::kImpossible;
  const effect::Batch& batch = *last->As<effect::Batch>();
  // Buckets fill their own rounds.
  if (batch.size == 1 || (batch.has_buckets() && plan.round_size > 0)) return Cutting::kImpossible;
  if (plan.indexed()) return Cutting::kByWorker;
  bool is_stacked = batch.stacks;
  for (const PlannedStage& later : std::ranges::subrange(stages.rbegin(), last)) {
    if (!later.Is<effect::OneToOne, effect::Repeat>()) return Cutting::kImpossible;
    is_stacked &= later.Is<effect::Repeat>();
  }
  return is_stacked ? Cutting::kByReader : Cutting::kByWorker;
}

std::optional<size_t> StepLength(std::span<const uint64_t> rows, uint32_t world_size) {
  return rows.empty() ? std::nullopt : StepSearch(rows, world_size).LengthAt(0);
}

RankPart PartOf(std::span<const uint64_t> runs, const RankShare& share) {
  // Each further rank goes to the run whose parts are largest, or to the first of equal runs.
  std::vector<uint64_t> parts(runs.size(), 1);
  const auto is_less_crowded = [&](size_t one, size_t other) {
    return std::pair(__uint128_t{runs[one]} * parts[other], other) <
           std::pair(__uint128_t{runs[other]} * parts[one], one);
  };
  std::priority_queue<size_t, std::vector<size_t>, decltype(is_less_crowded)> crowded(
      is_less_crowded);
  for (size_t run = 0; run < runs.size(); ++run) crowded.push(run);
  for (size_t given = runs.size(); given < share.world_size; ++given) {
    const size_t run = crowded.top();
    crowded.pop();
    ++parts[run];
    crowded.push(run);
  }
  size_t run = 0;
  uint64_t place = share.rank;
  while (place >= parts[run]) place -= parts[run++];
  const uint64_t least = runs[run] / parts[run];
  const uint64_t longer = runs[run] % parts[run];
  return {run, {place * least + std::min(place, longer), least + (place < longer ? 1 : 0)}};
}

Status UnexpectedPadding(const RankShare& share) {
  return InvalidArgument(
      "this epoch has a step with too few batches for its ", share.world_size,
      " ranks, and they cannot be cut into enough. Some ranks would get a batch a second time, and "
      "this loop has not read loader.num_valid, which is 0 for those. Read it after each batch, or "
      "pass last_step=\"pad\" to repeat the batch anyway, \"drop\" to leave the step out, or "
      "\"uneven\" if the ranks need not take equal steps");
}

}  // namespace headrace::service
