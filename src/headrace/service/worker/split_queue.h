#pragma once

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <utility>
#include <vector>

#include "headrace/pipeline/stage_times.h"
#include "headrace/service/packet.h"

namespace headrace::service {

// Passes an on-demand lane's splits from the event loop to its computing thread. Thread-safe.
class SplitQueue final : public GrantedSplits {
 public:
  // A lane that needs a split that has not arrived calls `on_blocked`, and waits for
  // `reader_timeout`.
  SplitQueue(Duration reader_timeout, std::function<void()> on_blocked)
      : reader_timeout_(reader_timeout), on_blocked_(std::move(on_blocked)) {}

  // Adds the new ranges of `list`, whose first range is number `ranges_before` of the lane.
  Status Add(const v1::SplitList& list, uint64_t ranges_before) {
    std::lock_guard lock(mutex_);
    if (list.firsts_size() != list.counts_size() || ranges_before > ranges_.size()) {
      return InvalidArgument("a lane's splits have a gap");
    }
    for (auto i = static_cast<int>(ranges_.size() - ranges_before); i < list.firsts_size(); ++i) {
      ranges_.push_back({size_, list.firsts(i)});
      size_ += list.counts(i);
    }
    closed_ |= list.closed();
    grown_.notify_all();
    return {};
  }

  StatusOr<std::optional<uint64_t>> At(uint64_t turn, const std::stop_token& stop) override {
    std::unique_lock lock(mutex_);
    reached_ = std::max(reached_, turn + 1);
    const auto known = [&] { return turn < size_ || closed_; };
    if (!known()) {
      const InStage idle(StageNumber::kNone);
      on_blocked_();
      if (reader_timeout_ == Duration() || !grown_.wait_for(lock, stop, reader_timeout_, known)) {
        return Error(StatusCode::kAborted, "the lane has no further split yet");
      }
    }
    if (turn >= size_) return std::nullopt;
    const Range& range = std::ranges::upper_bound(ranges_, turn, {}, &Range::turn)[-1];
    return range.first + (turn - range.turn);
  }

  // How many splits the lane has needed so far.
  uint64_t reached() const {
    std::lock_guard lock(mutex_);
    return reached_;
  }

  // Whether running the lane would only wait again.
  bool blocked() const {
    std::lock_guard lock(mutex_);
    return reached_ > size_ && !closed_;
  }

 private:
  struct Range {
    uint64_t turn = 0;
    uint64_t first = 0;
  };

  const Duration reader_timeout_;
  const std::function<void()> on_blocked_;
  mutable std::mutex mutex_;  // Guards all below.
  std::condition_variable_any grown_;
  std::vector<Range> ranges_;
  uint64_t size_ = 0;
  bool closed_ = false;
  uint64_t reached_ = 0;
};

}  // namespace headrace::service
