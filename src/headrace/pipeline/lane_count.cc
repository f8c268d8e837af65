#include "headrace/pipeline/lane_count.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace headrace {
namespace {

constexpr uint64_t kDefaultLanesOfLargeJobs = 256;
// Each lane repeats the work before a shard point.
constexpr uint64_t kDefaultLanesAtShardPoint = 4;
// Each lane may end on a short batch, so small datasets get few lanes.
constexpr uint64_t kSamplesPerLaneMin = 256;
constexpr uint64_t kBatchesPerLaneMin = 16;
// What each lane of a large job has at least.
constexpr uint64_t kLargeLaneSamples = 1 << 15;
constexpr uint64_t kLargeLaneSplits = 1024;
constexpr uint64_t kLargeLaneBytes = 32 << 20;
// So much is supposed of a record in a file, to tell how many batches a lane has.
constexpr uint64_t kSupposedRecordBytes = 32 << 10;
// Of a sample. Each guess errs towards short turns, which cost less than long ones.
constexpr uint64_t kSupposedTokensMin = 16;
constexpr uint64_t kSupposedTokensMax = 256;
// A merge may hold a batch of every lane.
constexpr uint64_t kRowsOfAllLanesMax = 1 << 16;
// How many splits all lanes together interleave. One that is no file may hold a whole row group.
constexpr uint64_t kOpenFilesMax = 1024;
constexpr uint64_t kOpenSplitsMax = 256;
constexpr uint64_t kOpenSplitsOfInputMax = 64;
constexpr uint64_t kInterleavedMin = 4;
// Every lane reads all of an input that does not divide evenly. This bounds the mean number of
// times that a sample is read.
constexpr double kInputReadsMax = 4;
constexpr int kInputDepthMax = 4;

effect::Batch FirstBatch(const Plan& plan) {
  const auto first = std::ranges::find_if(plan.lane_stages, &PlannedStage::Is<effect::Batch>);
  return first == plan.lane_stages.end() ? effect::Batch() : *first->As<effect::Batch>();
}

// The samples that a lane needs for one batch. Zero if it makes none.
uint64_t RowsForBatch(const Plan& plan) {
  const effect::Batch batch = FirstBatch(plan);
  return batch.has_buckets() ? batch.bucket_rows * std::max(1U, plan.round_size) : batch.size;
}

uint64_t UsefulLanes(const Plan& plan, bool sequential_source) {
  if (plan.lane_stages.empty() && !sequential_source) return plan.length;
  if (!sequential_source) return plan.length / SamplesPerLaneMin(plan);
  if (plan.has_shard_point) return kDefaultLanesAtShardPoint;
  // A lane shuffles only its own splits together, so more lanes mean a weaker shuffle.
  if (plan.shuffle_splits) return std::ceil(std::sqrt(static_cast<double>(plan.length)));
  return plan.length;
}

uint64_t OpenSplitsMax(const v1::Source& source) {
  return source.bytes() > 0 ? kOpenFilesMax : kOpenSplitsMax;
}

uint64_t DefaultLanes(const Plan& plan, const v1::Source& source) {
  const uint64_t useful = UsefulLanes(plan, IsSequential(source) && !plan.mix_order);
  if (plan.has_shard_point) return std::min(useful, kDefaultLanesAtShardPoint);
  if (plan.on_demand) return std::min(useful, kDefaultLanesOnDemandMax);
  const uint64_t large = std::min(LanesForSize(plan, plan, source), DefaultLanesMax(plan));
  return std::max(std::min(useful, kDefaultLanesOfSmallJobs), plan.is_v1 ? 0 : large);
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

uint32_t CountLanes(const Plan& plan, const v1::Source& source, uint32_t asked) {
  const uint64_t lanes = asked > 0 ? asked : DefaultLanes(plan, source);
  return std::max<uint64_t>(1, plan.has_shard_point ? lanes : std::min(lanes, plan.length));
}

uint64_t SamplesPerLaneMin(const Plan& job) {
  uint64_t samples = std::max(kSamplesPerLaneMin, kBatchesPerLaneMin * RowsForBatch(job));
  for (const PlannedStage& planned : job.lane_stages) {
    if (const auto* join = planned.As<effect::Join>()) {
      samples = std::max(samples, join->lane_samples_min);
    }
  }
  return samples;
}

uint64_t LanesForSize(const Plan& job, const Plan& plan, const v1::Source& source) {
  const uint64_t samples_min = std::max(kLargeLaneSamples, SamplesPerLaneMin(job));
  if (!IsSequential(source) || plan.mix_order) return DistinctLength(plan) / samples_min;
  if (HasAccess(source, Access::kInputs)) return plan.lanes;
  // Of splits of unknown size, all that can be supposed is that each has a sample.
  uint64_t lanes = source.length() / std::max(kLargeLaneSplits, SamplesPerLaneMin(job));
  if (source.bytes() > 0) {
    const uint64_t rows = std::min(kBatchesPerLaneMin * RowsForBatch(job), kRowsOfAllLanesMax);
    lanes = source.bytes() / std::max(kLargeLaneBytes, rows * kSupposedRecordBytes);
  } else if (const auto& lengths = source.split_lengths(); !lengths.empty()) {
    lanes = std::accumulate(lengths.begin(), lengths.end(), uint64_t{0}) / samples_min;
  }
  if (!plan.shuffle_splits) return std::min(lanes, source.length());
  return std::min(
      {lanes, source.length() / kInterleavedMax, OpenSplitsMax(source) / kInterleavedMin});
}

uint64_t DefaultLanesMax(const Plan& job) {
  // More lanes mean smaller windows, and each window of buckets ends on short batches.
  if (FirstBatch(job).has_buckets()) return kDefaultLanesOfSmallJobs;
  return std::min(kDefaultLanesOfLargeJobs,
                  kRowsOfAllLanesMax / std::max<uint64_t>(1, RowsForBatch(job)));
}

uint64_t DistinctLength(const Plan& plan) {
  const auto repeat = std::ranges::find_if(plan.indexed_stages, &PlannedStage::Is<effect::Repeat>);
  uint64_t length = plan.length;
  if (repeat != plan.indexed_stages.end()) length = std::min(length, repeat->input_length);
  if (!plan.mix_order) return length == kEndless ? 0 : length;
  uint64_t of_inputs = 0;
  for (const Plan& input : plan.inputs) {
    of_inputs = std::min(kLengthMax, of_inputs + DistinctLength(input));
  }
  return std::min(length, of_inputs);
}

uint64_t GuessTurnLength(const Plan& plan, bool in_tokens) {
  uint64_t tokens = in_tokens ? kSupposedTokensMin : kSupposedTokensMax;
  for (const PlannedStage& planned : plan.lane_stages) {
    if (const auto* join = planned.As<effect::Join>(); join && join->length > 0) {
      tokens = join->length;
    }
  }
  const uint64_t rows = std::clamp<uint64_t>(FirstBatch(plan).size, 1, kRowsOfAllLanesMax);
  tokens = std::min(tokens, uint64_t{1} << 24) * rows * std::max(1U, plan.round_size);
  return in_tokens ? tokens : DivideUp(tokens, kSupposedTokensMax);
}

uint32_t CountInterleaved(const Plan& plan, const v1::Source& source) {
  if (plan.is_v1 || plan.on_demand) return kInterleavedMax;
  const uint64_t open = plan.is_input ? kOpenSplitsOfInputMax : OpenSplitsMax(source);
  return std::clamp<uint64_t>(open / plan.lanes, kInterleavedMin, kInterleavedMax);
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
  if (!division.has_plan_v1()) return kLanesMax;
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
    splits = std::clamp(useful, splits, kDefaultLanesOfSmallJobs);
  }
  while (1 + RereadShare(source, splits) * static_cast<double>(splits - 1) > kInputReadsMax)
    --splits;
  return splits;
}

}  // namespace headrace
