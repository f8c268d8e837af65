#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/service/packet.h"

namespace headrace::service {

// Brings a lane's pieces from the loop, which hears of them, to the thread that computes the lane.
// Thread-safe.
class SplitQueue final : public Pieces {
 public:
  // A lane that comes to a piece that is not here calls `on_hunger`, and waits up to `patience`.
  SplitQueue(Duration reader_timeout, std::function<void()> on_blocked)
      : reader_timeout_(reader_timeout), on_blocked_(std::move(on_blocked)) {}

  // Adds those ranges of `list` that are new. It starts after the lane's first `ranges_before`.
  Status Add(const v1::SplitList& list, uint64_t ranges_before);
  StatusOr<std::optional<uint64_t>> At(uint64_t turn, const std::stop_token& stop) override;

  // One more than the highest turn that was asked for.
  uint64_t reached() const;
  // Whether running the lane would only wait again.
  bool blocked() const;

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
