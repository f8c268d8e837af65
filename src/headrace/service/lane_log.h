#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/pipeline/cursor.h"

namespace headrace::service {

// What is known of one of a lane's batches, without its samples. It is a view of a few varints,
// which workers and readers copy as they are: its own length, the four numbers below, and the
// position after the batch. A damaged record gives wrong numbers, but is safe to read.
class BatchRecord {
 public:
  // `encoded` starts with the record, and must outlive it.
  explicit BatchRecord(std::string_view encoded);

  // The same position, in a form that is quick to compare and to send.
  static std::string Pack(const Position& position);
  static Position Unpack(std::string_view packed);

  uint64_t valid_rows = 0;
  uint64_t bytes = 0;
  uint64_t period = 0;         // See LaneMarks.
  std::string_view exhausted;  // Packed, as is `position`.
  std::string_view position;
};

// The records of consecutive batches of one lane, and the position before the first of them.
class LaneLog {
 public:
  // An empty log that goes on with batch `index`. The other two are packed, and of the batch
  // before.
  explicit LaneLog(uint64_t index = 0, std::string_view position = {},
                   std::string_view exhausted = {});

  // It has the batches from base() up to, but not including, known().
  uint64_t base() const { return base_; }
  uint64_t known() const { return first_ + starts_.size() - 2; }

  BatchRecord At(uint64_t index) const { return BatchRecord(Records(index, index + 1)); }
  // The record that has the position before batch `index`, which may be known().
  std::string_view RecordBefore(uint64_t index) const { return Records(index - 1, index); }
  std::string_view PackedBefore(uint64_t index) const { return At(index - 1).position; }
  Position Before(uint64_t index) const { return BatchRecord::Unpack(PackedBefore(index)); }
  // Of the batches from `first` up to `end`. Like all views of a log, valid until it changes.
  std::string_view Records(uint64_t first, uint64_t end) const {
    const size_t start = starts_[first + 1 - first_];
    return {bytes_.data() + start, starts_[end + 1 - first_] - start};
  }
  LaneLog Slice(uint64_t first, uint64_t end) const;

  void Append(const Output& output, const Position& after);
  // Adds what Records gave in another log. False if the last record is cut short.
  bool Append(std::string_view records);
  // `index` is at most known().
  void ForgetBelow(uint64_t index);

  // Removes the first record from `records`, and returns it. Empty if it is cut short.
  static std::string_view TakeRecord(std::string_view& records);

 private:
  void Append(uint64_t valid_rows, uint64_t bytes, uint64_t period, std::string_view exhausted,
              std::string_view position);

  uint64_t base_;
  uint64_t first_;  // `bytes_` begins with the record before this batch. At most `base_`.
  std::string bytes_;
  std::vector<size_t> starts_ = {0};  // Of each record, and then the end of the last.
};

}  // namespace headrace::service
