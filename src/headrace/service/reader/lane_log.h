#pragma once

#include <deque>
#include <optional>

#include "headrace/service/packet.h"

namespace headrace::service {

// What workers have reported of one lane: the position before each batch, and the end.
class LaneLog {
 public:
  struct Size {
    uint64_t valid_rows = 0;
    uint64_t bytes = 0;
  };

  LaneLog() = default;
  LaneLog(uint64_t index, Position position) : base_(index), positions_({std::move(position)}) {}

  // Fails if the report contradicts an earlier one.
  Status Add(const v1::Progress& progress);
  // Ends the lane after the batches that are known.
  void End(const Status& status) { end_ = status; }

  // How many of the lane's batches are known to exist.
  uint64_t known() const { return base_ + positions_.size() - 1; }
  // Set if no batch follows those. OK unless an error is why.
  const std::optional<Status>& end() const { return end_; }
  // `index` is at most known(), and not forgotten.
  const Position& Before(uint64_t index) const { return positions_[index - base_]; }
  // `index` is below known(), and not forgotten.
  const Size& SizeOf(uint64_t index) const { return sizes_[index - base_]; }
  void ForgetBelow(uint64_t index);

 private:
  uint64_t base_ = 0;
  std::deque<Position> positions_ = {Position()};  // Before batch `base_`, `base_` + 1, ...
  std::deque<Size> sizes_;
  std::optional<Status> end_;
};

}  // namespace headrace::service
