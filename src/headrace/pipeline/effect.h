// What a stage does to the sequence of samples. This is all that the planner and the reader know of
// a stage, so they work for a new one without a change.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "headrace/proto/pipeline.pb.h"

namespace headrace {

// The length of what never ends.
inline constexpr uint64_t kEndless = UINT64_MAX;
inline constexpr uint64_t kLengthMax = uint64_t{1} << 62;

inline uint64_t DivideUp(uint64_t value, uint64_t divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

namespace effect {

// Replaces each sample's value, and keeps the number and the order.
struct OneToOne {};

// Drops some samples, judging each by itself.
struct Filter {
  // Set if it drops the samples that have a fault: the greatest share that may have one.
  std::optional<double> faults_max;
  // Whether a dropped sample may leave a gap, and so keep the indices of the others. Its batch is
  // then short. That is done only if the whole plan is indexed.
  bool leaves_gaps = false;
};

// Gives any number of samples for each one.
struct Expand {};

// Joins or cuts neighbouring samples into new ones.
struct Join {
  uint64_t lane_samples_min = 0;  // In a lane with fewer, too much of the output would be padding.
  // Whether it can be restored without the samples that it has used up, by Origin::turn.
  bool finds_its_place = false;
  bool drops_long = false;  // Whether it drops the samples that are too long.
  uint64_t length = 0;      // Of each new one, in tokens or the like. Zero: it is not fixed.
};

// Makes batches: either of consecutive samples, or by sorting a window of them into buckets.
struct Batch {
  bool has_buckets() const { return window > 0; }

  uint64_t size = 0;  // The largest.
  v1::Stage::Batch::Remainder remainder = v1::Stage::Batch::KEEP;
  bool stacks = false;  // Whether each array's first axis is the rows, so that a reader can cut it.
  uint64_t window = 0;  // In samples. Zero: it has no buckets.
  uint64_t bucket_rows = 0;  // The sum of the buckets' sizes.
  bool drops_long = false;   // As in Join.
};

// Gives another order in each epoch and pass.
struct Shuffle {
  uint64_t window = 0;  // In samples, where the input has no random access.
};

struct Repeat {
  uint64_t passes = kEndless;
};

// Keeps a range of the whole dataset.
struct Slice {
  uint64_t skip = 0;
  uint64_t take = kEndless;
};

// Keeps every nth sample of the whole dataset.
struct Stride {};

// Keeps the same samples in every epoch, whatever their order.
struct Partition {};

// Drops nothing. Every lane runs the stages before it on all samples, and the lanes divide the
// samples here.
struct ShardPoint {};

}  // namespace effect

using Effect = std::variant<effect::OneToOne, effect::Filter, effect::Expand, effect::Join,
                            effect::Batch, effect::Shuffle, effect::Repeat, effect::Slice,
                            effect::Stride, effect::Partition, effect::ShardPoint>;

// Set for a stage that counts the samples that it drops, in Skips: the greatest share it may drop.
inline std::optional<double> SkippedShareMax(const Effect& effect) {
  if (const auto* filter = std::get_if<effect::Filter>(&effect)) return filter->faults_max;
  const auto* join = std::get_if<effect::Join>(&effect);
  const auto* batch = std::get_if<effect::Batch>(&effect);
  if ((join && join->drops_long) || (batch && batch->drops_long)) return 1;
  return std::nullopt;
}

}  // namespace headrace
