#include "headrace/service/worker/split_queue.h"

#include <algorithm>

#include "headrace/pipeline/stage_times.h"

namespace headrace::service {

Status SplitQueue::Add(const v1::SplitList& list, uint64_t ranges_before) {
  std::lock_guard lock(mutex_);
  if (list.firsts_size() != list.counts_size() || ranges_before > ranges_.size()) {
    return InvalidArgument("a lane's pieces have a gap");
  }
  for (auto i = static_cast<int>(ranges_.size() - ranges_before); i < list.firsts_size(); ++i) {
    ranges_.push_back({size_, list.firsts(i)});
    size_ += list.counts(i);
  }
  closed_ |= list.closed();
  grown_.notify_all();
  return {};
}

StatusOr<std::optional<uint64_t>> SplitQueue::At(uint64_t turn, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  reached_ = std::max(reached_, turn + 1);
  const auto known = [&] { return turn < size_ || closed_; };
  if (!known()) {
    const InStage idle(StageNumber::kNone);
    on_blocked_();
    if (reader_timeout_ == Duration() || !grown_.wait_for(lock, stop, reader_timeout_, known)) {
      return Error(StatusCode::kAborted, "the lane has no further piece yet");
    }
  }
  if (turn >= size_) return std::nullopt;
  const Range& range = std::ranges::upper_bound(ranges_, turn, {}, &Range::turn)[-1];
  return range.first + (turn - range.turn);
}

uint64_t SplitQueue::reached() const {
  std::lock_guard lock(mutex_);
  return reached_;
}

bool SplitQueue::blocked() const {
  std::lock_guard lock(mutex_);
  return reached_ > size_ && !closed_;
}

}  // namespace headrace::service
