// bucket_by_length: padded batches of samples of similar length.
//
// A round is one batch for each coordinated rank, or else one batch. A bucket gives a round as soon
// as it is full. At a window's end, what each bucket still holds is spread evenly over one more
// round. If that leaves batches empty, they repeat the round's first, with no valid rows.
#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

#include "headrace/stages/window_batcher.h"

namespace headrace {
namespace {

constexpr char kBucketName[] = "bucket_by_length";
constexpr int kBoundariesMax = 1023;

struct Buckets {
  WindowBatching batching;
  std::vector<double> boundaries;  // The greatest length in each bucket but the last.
  std::vector<Batcher> batchers;   // One for each bucket.
};

class BucketCursor final : public WindowBatchCursor {
 public:
  BucketCursor(CursorPtr input, const Buckets& buckets)
      : WindowBatchCursor(std::move(input), buckets.batching),
        buckets_(buckets),
        held_(buckets.batchers.size()) {}

 private:
  Status Add(Sample sample, SampleLength length, const Context& /*context*/) override {
    const size_t bucket =
        std::ranges::lower_bound(buckets_.boundaries, length.value) - buckets_.boundaries.begin();
    held_[bucket].push_back(std::move(sample));
    if (held_[bucket].size() == buckets_.batchers[bucket].size * buckets_.batching.round_size) {
      ReleaseBucket(bucket);
    }
    return {};
  }

  void Flush() override {
    for (size_t bucket = 0; bucket < held_.size(); ++bucket) {
      if (buckets_.batchers[bucket].remainder == Batcher::Remainder::kDrop) held_[bucket].clear();
      if (!held_[bucket].empty()) ReleaseBucket(bucket);
    }
  }

  void ReleaseBucket(size_t bucket) {
    Samples rows = std::exchange(held_[bucket], {});
    std::vector<Samples> round;
    auto next = rows.begin();
    for (uint32_t left = buckets_.batching.round_size; left > 0; --left) {
      const auto end = next + static_cast<ptrdiff_t>(DivideUp(rows.end() - next, left));
      round.emplace_back(std::make_move_iterator(next), std::make_move_iterator(end));
      next = end;
    }
    Release(buckets_.batchers[bucket], std::move(round));
  }

  const Buckets& buckets_;
  std::vector<Samples> held_;
};

Status CheckBuckets(const v1::Stage& stage) {
  const v1::Stage::Bucket& bucket = stage.bucket();
  const auto& boundaries = bucket.boundaries();
  HR_RETURN_IF_ERROR(CheckRange("the number of boundaries", boundaries.size(), 0, kBoundariesMax));
  for (int64_t each : boundaries)
    HR_RETURN_IF_ERROR(CheckRange("a boundary", each, 1, kPadLengthMax));
  if (std::ranges::adjacent_find(boundaries, std::greater_equal()) != boundaries.end()) {
    return InvalidArgument("the boundaries must increase");
  }
  if (bucket.sizes_size() != boundaries.size() + 1) {
    return InvalidArgument(boundaries.size(), " boundaries make ", boundaries.size() + 1,
                           " buckets, but there are ", bucket.sizes_size(), " batch sizes");
  }
  for (int64_t size : bucket.sizes())
    HR_RETURN_IF_ERROR(CheckRange("size", size, 1, kBatchSizeMax));
  HR_RETURN_IF_ERROR(Batcher::Check(bucket.batch()));
  return Window::From(bucket.window()).Check();
}

Effect BucketEffect(const v1::Stage& stage) {
  const v1::Stage::Bucket& bucket = stage.bucket();
  const int64_t rows = std::accumulate(bucket.sizes().begin(), bucket.sizes().end(), int64_t{0});
  return effect::Batch{.size = static_cast<uint64_t>(std::ranges::max(bucket.sizes())),
                       .remainder = bucket.batch().remainder(),
                       .stacks = !bucket.batch().has_collate(),
                       .window = bucket.window().window_samples(),
                       .bucket_rows = static_cast<uint64_t>(rows)};
}

StatusOr<CursorFactory> MakeBuckets(CursorFactory input, StageSetup& setup) {
  const v1::Stage::Bucket& bucket = setup.stage.bucket();
  HR_ASSIGN_OR_RETURN(WindowBatching batching, WindowBatching::From(bucket, setup));
  Buckets buckets{std::move(batching), {bucket.boundaries().begin(), bucket.boundaries().end()}};
  for (int i = 0; i < bucket.sizes_size(); ++i) {
    const int64_t boundary = i < bucket.boundaries_size() ? bucket.boundaries(i) : 0;
    HR_ASSIGN_OR_RETURN(Batcher batcher, Batcher::From(bucket.batch(), setup, boundary));
    batcher.size = bucket.sizes(i);
    buckets.batchers.push_back(std::move(batcher));
  }
  return WrapCursor<BucketCursor>(std::move(input), std::move(buckets));
}

const bool kBucketRegistered = RegisterStage(v1::Stage::kBucket, {
                                                                     .name = kBucketName,
                                                                     .check = CheckBuckets,
                                                                     .effect = BucketEffect,
                                                                     .random_access = std::nullopt,
                                                                     .cursor = MakeBuckets,
                                                                 });

}  // namespace
}  // namespace headrace
