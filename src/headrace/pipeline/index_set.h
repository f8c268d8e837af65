#pragma once

#include <google/protobuf/repeated_field.h>

#include <cstdint>
#include <span>
#include <vector>

#include "headrace/base/status.h"

namespace headrace {

// A finite set of indices, kept as ranges: the part of an order that has been taken.
class IndexSet {
 public:
  struct Range {
    uint64_t begin = 0;
    uint64_t end = 0;
  };

  using Numbers = google::protobuf::RepeatedField<uint64_t>;

  IndexSet() = default;
  // They may be empty, and in any order. They must not overlap.
  explicit IndexSet(std::vector<Range> ranges);
  // Fails unless they are from `Encode`, and all indices are below `length`.
  static StatusOr<IndexSet> Decode(const Numbers& encoded, uint64_t length);
  // For each range, the gap before it and its length.
  Numbers Encode() const;

  // Rising, and with gaps between them.
  std::span<const Range> ranges() const { return ranges_; }
  uint64_t size() const { return size_; }
  // One more than the greatest index.
  uint64_t end() const { return ranges_.empty() ? 0 : ranges_.back().end; }

  // The range must not begin before `end()`.
  void Append(Range range);
  // The `n`th index that the set lacks. For {0, 1, 4}, those are 2, 3, 5, 6 and so on.
  uint64_t NthMissing(uint64_t n) const;
  // With the missing indices whose numbers, as in NthMissing, are in `more`.
  IndexSet WithMissing(const IndexSet& more) const;
  // The indices from `first` on, less `first`, that are then below `length`.
  IndexSet Slice(uint64_t first, uint64_t length) const;

 private:
  std::vector<Range> ranges_;
  std::vector<uint64_t> missing_before_;  // For each range.
  uint64_t size_ = 0;
};

}  // namespace headrace
