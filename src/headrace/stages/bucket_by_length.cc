// bucket_by_length: padded batches of samples of similar length.
//
// A round is one batch for each coordinated rank, or else one batch. A bucket gives a round as soon
// as it is full. At a window's end, what each bucket still holds is spread evenly over one more
// round. If that leaves batches empty, they repeat the round's first, with no valid rows.
#include <algorithm>
#include <deque>
#include <numeric>
#include <utility>

#include "headrace/pipeline/cursors.h"
#include "headrace/stages/batcher.h"
#include "headrace/tensor/packed_nest.h"

namespace headrace {
namespace {

constexpr char kBucketName[] = "bucket_by_length";
constexpr int kBoundariesMax = 1023;

struct Buckets {
  std::vector<uint64_t> boundaries;  // The greatest length in each bucket but the last.
  std::vector<Batcher> batchers;     // One for each bucket.
  // A sample's length is what `measure` returns, or else that of its `field`, or else its own.
  std::shared_ptr<const Function> measure;
  std::optional<Key> field;
  Window window;            // Its samples count for each rank of a round.
  uint32_t round_size = 1;  // This many batches in a row come from one bucket.
};

// A whole number stands for itself.
std::optional<int64_t> LengthOf(const Element& value) {
  if (const auto* number = value.As<int64_t>()) return *number;
  if (const std::optional<size_t> length = ListLength(value)) return length;
  if (const auto* blob = value.As<Blob>(); blob && blob->kind != Blob::Kind::kObject) {
    const auto starts_character = [](char byte) { return (byte & 0xc0) != 0x80; };
    if (blob->kind == Blob::Kind::kBytes) return blob->data.size();
    return std::ranges::count_if(blob->data.view(), starts_character);
  }
  const auto* array = value.As<Tensor>();
  if (!array) return std::nullopt;
  if (!array->shape().empty()) return array->shape()[0];
  const char* item = array->data().data();
  if (array->dtype() == DType::kInt64) return *reinterpret_cast<const int64_t*>(item);
  if (array->dtype() == DType::kInt32) return *reinterpret_cast<const int32_t*>(item);
  return std::nullopt;
}

class BucketCursor final : public StageCursor {
 public:
  BucketCursor(CursorPtr input, const Buckets& buckets)
      : StageCursor(std::move(input)), buckets_(buckets), held_(buckets.batchers.size()) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    for (; count > 0; --count) {
      HR_ASSIGN_OR_RETURN(std::optional<Group> group,
                          context.part ? Next(context.WithoutPart()) : Next(context));
      if (!group) break;
      HR_ASSIGN_OR_RETURN(out.emplace_back(),
                          group->batcher->CollatePart(std::move(group->rows), context));
      if (group->is_filler) out.back().valid_rows = 0;
    }
    return {};
  }

  // The batches taken from the window, their digest, and the input's position before the window.
  void Save(Position& position) const override {
    if (!window_open_ && ready_.empty()) {
      position.insert(position.end(), {0, 0});
      return input().Save(position);
    }
    position.insert(position.end(), {taken_, digest_});
    position.insert(position.end(), before_window_.begin(), before_window_.end());
  }

  Status Restore(PositionReader& position, const Context& context) override {
    const uint64_t taken = position.Next();
    const uint64_t digest = position.Next();
    HR_RETURN_IF_ERROR(input().Restore(position, context));
    for (uint64_t i = 0; i < taken; ++i) {
      HR_ASSIGN_OR_RETURN(const std::optional<Group> group, Next(context));
      if (!group || taken_ != i + 1) return WindowDiffers(kBucketName);
    }
    return digest == digest_ ? Status() : WindowDiffers(kBucketName);
  }

 private:
  struct Group {
    const Batcher* batcher = nullptr;
    Samples rows;
    bool is_filler = false;
  };

  StatusOr<std::optional<Group>> Next(const Context& context) {
    while (ready_.empty()) {
      if (input_ended_) return std::nullopt;
      if (!window_open_) OpenWindow();
      HR_RETURN_IF_ERROR(ReadSome(context));
    }
    Group group = std::move(ready_.front());
    ready_.pop_front();
    ++taken_;
    digest_ = Digest(group.rows, digest_);
    return group;
  }

  void OpenWindow() {
    before_window_.clear();
    input().Save(before_window_);
    window_open_ = true;
    samples_ = bytes_ = taken_ = digest_ = 0;
  }

  Status ReadSome(const Context& context) {
    Window window = buckets_.window;
    window.samples_max = std::min(window.samples_max, kLengthMax / buckets_.round_size);
    window.samples_max *= buckets_.round_size;
    const uint64_t count = window.Room(samples_, bytes_);
    Samples samples;
    HR_RETURN_IF_ERROR(input().Read(count, samples, context));
    input_ended_ = samples.size() < count;
    samples_ += samples.size();
    for (Sample& sample : samples) {
      HR_ASSIGN_OR_RETURN(const uint64_t length, Measure(sample, context));
      const size_t bucket =
          std::ranges::lower_bound(buckets_.boundaries, length) - buckets_.boundaries.begin();
      bytes_ += sample.value.ByteSize();
      held_[bucket].push_back(std::move(sample));
      if (held_[bucket].size() == buckets_.batchers[bucket].size * buckets_.round_size) {
        Release(bucket);
      }
    }
    if (!input_ended_ && window.Room(samples_, bytes_) > 0) return {};
    window_open_ = false;
    for (size_t bucket = 0; bucket < held_.size(); ++bucket) {
      if (buckets_.batchers[bucket].remainder == Batcher::Remainder::kDrop) held_[bucket].clear();
      if (!held_[bucket].empty()) Release(bucket);
    }
    return {};
  }

  StatusOr<uint64_t> Measure(Sample& sample, const Context& context) const {
    const Batcher& batcher = buckets_.batchers[0];
    const Describer& describer = batcher.describer;
    const auto annotate = [&](const Status& status) {
      return describer.Annotate(status, kBucketName, sample);
    };
    StatusOr<Element> result;
    const Element* measured = &sample.value;
    if (buckets_.measure) {
      HR_RETURN_IF_ERROR(describer.Enter(context, *buckets_.measure, sample));
      result = buckets_.measure->Map(sample.value, context.Key(sample.key, batcher.stage));
      const Status status = result.ok() ? result->Materialize(context.scratch) : result.status();
      if (!status.ok()) return annotate(status);
      measured = &*result;
    } else {
      HR_RETURN_IF_ERROR(describer.Materialize(sample, kBucketName, context.scratch));
    }
    if (buckets_.field) {
      const StatusOr<Element*> item = FindField(sample.value, buckets_.field);
      if (!item.ok()) return annotate(item.status());
      measured = *item;
    }
    const std::optional<int64_t> length = LengthOf(*measured);
    if (!length || *length < 0)
      return annotate(DataError(measured->Describe(), " gives no length"));
    return *length;
  }

  void Release(size_t bucket) {
    Samples rows = std::exchange(held_[bucket], {});
    const size_t first_group = ready_.size();
    auto next = rows.begin();
    for (uint32_t left = buckets_.round_size; left > 0; --left) {
      const auto end = next + static_cast<ptrdiff_t>(DivideUp(rows.end() - next, left));
      Group group{.batcher = &buckets_.batchers[bucket], .is_filler = next == end};
      if (group.is_filler) group.rows = ready_[first_group].rows;
      std::ranges::move(next, end, std::back_inserter(group.rows));
      ready_.push_back(std::move(group));
      next = end;
    }
  }

  const Buckets& buckets_;
  std::vector<Samples> held_;
  std::deque<Group> ready_;
  bool input_ended_ = false;

  // The rest is about the present window.
  bool window_open_ = false;
  Position before_window_;
  uint64_t samples_ = 0;
  uint64_t bytes_ = 0;
  uint64_t taken_ = 0;
  uint64_t digest_ = 0;  // Of the groups taken.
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
  Buckets buckets{.boundaries = {bucket.boundaries().begin(), bucket.boundaries().end()},
                  .field = FieldOf(bucket.field()),
                  .window = Window::From(bucket.window()),
                  .round_size = std::max(1U, setup.round_size)};
  for (int i = 0; i < bucket.sizes_size(); ++i) {
    const int64_t boundary = i < bucket.boundaries_size() ? bucket.boundaries(i) : 0;
    HR_ASSIGN_OR_RETURN(Batcher batcher, Batcher::From(bucket.batch(), setup, boundary));
    batcher.size = bucket.sizes(i);
    buckets.batchers.push_back(std::move(batcher));
  }
  if (bucket.has_function()) {
    HR_ASSIGN_OR_RETURN(buckets.measure, setup.FunctionAt(bucket.function()));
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
