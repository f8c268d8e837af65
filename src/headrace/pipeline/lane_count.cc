#include "headrace/pipeline/lane_count.h"

#include <algorithm>
#include <cmath>

namespace headrace {
namespace {

constexpr uint64_t kDefaultLanesMax = 16;
// Each lane repeats the work before a shard point.
constexpr uint64_t kDefaultLanesAtShardPoint = 4;
// Each lane may end on a short batch, so small datasets get few lanes.
constexpr uint64_t kSamplesPerLaneMin = 256;
constexpr uint64_t kBatchesPerLaneMin = 16;
constexpr double kEvenSplitsMax = 1.1;
// Every lane reads all of an input that does not divide evenly. This bounds the mean number of
// times that a sample is read.
constexpr double kInputReadsMax = 4;
constexpr int kInputDepthMax = 4;

uint64_t UsefulLanes(const Plan& plan, bool sequential_source) {
  if (plan.lane_stages.empty() && !sequential_source) return plan.length;
  if (!sequential_source) {
    const auto first = std::ranges::find_if(plan.lane_stages, &PlannedStage::Is<effect::Batch>);
    const auto batch =
        first == plan.lane_stages.end() ? effect::Batch() : *first->As<effect::Batch>();
    const uint64_t rows =
        batch.has_buckets() ? batch.bucket_rows * std::max(1U, plan.round_size) : batch.size;
    uint64_t samples = std::max(kSamplesPerLaneMin, kBatchesPerLaneMin * rows);
    for (const PlannedStage& planned : plan.lane_stages) {
      if (const auto* join = planned.As<effect::Join>()) {
        samples = std::max(samples, join->lane_samples_min);
      }
    }
    return plan.length / samples;
  }
  if (plan.has_shard_point) return kDefaultLanesAtShardPoint;
  // A lane shuffles only its own splits together, so more lanes mean a weaker shuffle.
  if (plan.shuffle_splits) return std::ceil(std::sqrt(static_cast<double>(plan.length)));
  return plan.length;
}

// The share of the source's samples that every one of `lanes` would read.
double RereadShare(const v1::Source& source, uint64_t lanes) {
  if (!HasAccess(source, Access::kInputs)) return DividesEvenly(source, lanes) ? 0 : 1;
  double weights = 0;
  double reread = 0;
  for (const auto& input : InputsOf(source)) {
    weights += input.weight();
    reread += input.weight() * RereadShare(input.pipeline().source(), lanes);
  }
  return reread / weights;
}

bool RepeatsForEver(const PlannedStage& planned) {
  return planned.Is<effect::Repeat>() && planned.As<effect::Repeat>()->passes == kEndless;
}

}  // namespace

uint32_t CountLanes(const Plan& plan, bool sequential_source, uint32_t asked) {
  uint64_t most = plan.on_demand ? kDefaultLanesOnDemandMax : kDefaultLanesMax;
  if (plan.has_shard_point) most = kDefaultLanesAtShardPoint;
  const uint64_t lanes = asked > 0 ? asked : std::min(most, UsefulLanes(plan, sequential_source));
  return std::max<uint64_t>(1, plan.has_shard_point ? lanes : std::min(lanes, plan.length));
}

bool DividesEvenly(const v1::Source& source, uint64_t lanes) {
  if (lanes == 1 || !HasAccess(source, Access::kSplits)) return true;
  const double unevenness = std::max(1.0, source.unevenness());
  if (source.length() % lanes == 0 && unevenness <= kEvenSplitsMax) return true;
  return static_cast<double>(source.length()) / unevenness >=
         static_cast<double>(lanes * kInputSplitsPerLaneMin);
}

StatusOr<uint64_t> CountMergedSplits(const v1::Source& source, int depth,
                                     const v1::Division& division) {
  if (depth == kInputDepthMax) {
    return InvalidArgument(KindOf(source).value()->name.get(), " may be nested at most ",
                           kInputDepthMax, " deep");
  }
  // On demand, a split may have to wait until another has ended.
  if (division.on_demand() && AnyInputStage(source, RepeatsForEver)) return 1;
  if (division.lanes() > 0) return division.lanes();

  uint64_t splits = 1;
  for (const auto& input : InputsOf(source)) {
    const v1::Source& inner = input.pipeline().source();
    uint64_t useful = IsSequential(inner) ? inner.length() : inner.length() / kSamplesPerLaneMin;
    if (HasAccess(inner, Access::kIndexedInputs) && !KindOf(inner).value()->stands_in) {
      v1::Pipeline bare;
      *bare.mutable_source() = inner;
      HR_ASSIGN_OR_RETURN(const Plan plan, PlanPipeline(bare, {}));
      useful = plan.length / kSamplesPerLaneMin;
    } else if (HasAccess(inner, Access::kInputs)) {
      HR_ASSIGN_OR_RETURN(useful, CountMergedSplits(inner, depth + 1, division));
    }
    splits = std::clamp(useful, splits, kDefaultLanesMax);
  }
  while (1 + RereadShare(source, splits) * static_cast<double>(splits - 1) > kInputReadsMax)
    --splits;
  return splits;
}

}  // namespace headrace
