#include "headrace/service/reader/lane_log.h"

namespace headrace::service {

Status LaneLog::Add(const v1::Progress& progress) {
  if (progress.valid_rows_size() != progress.positions_size() ||
      progress.bytes_size() != progress.positions_size()) {
    return Error(StatusCode::kInternal, "a worker's report lacks the sizes of its batches");
  }
  // A report that leaves a gap answers a request from before a restart.
  if (progress.first() > known()) return {};
  const uint32_t lane = progress.lane().lane();
  uint64_t count = progress.first();
  for (int i = 0; i < progress.positions_size(); ++i) {
    const v1::Position& after = progress.positions(i);
    if (++count > known()) {
      if (end_) return end_->ok() ? ReplayDiffers(lane, count - 1) : Status();
      positions_.push_back(ToPosition(after));
      sizes_.push_back({progress.valid_rows(i), progress.bytes(i)});
    } else if (count >= base_ && Before(count) != ToPosition(after)) {
      return ReplayDiffers(lane, count - 1);
    }
  }
  if (!progress.ended()) return {};
  if (count < known() && !progress.has_fault()) return ReplayDiffers(lane, count);
  if (!end_) end_ = FromFault(progress.fault());
  return {};
}

void LaneLog::ForgetBelow(uint64_t index) {
  for (; base_ < index; ++base_) {
    positions_.pop_front();
    sizes_.pop_front();
  }
}

}  // namespace headrace::service
