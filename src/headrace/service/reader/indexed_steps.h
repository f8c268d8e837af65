#pragma once

#include <optional>

#include "headrace/service/reader/batch_queue.h"
#include "headrace/service/reader/spread.h"

namespace headrace::service {

// Computes which batch one rank gets in each step of one epoch of an indexed job. Pure arithmetic.
class IndexedSteps {
 public:
  // Borrows `plan`. The steps begin at `start`, and count from there.
  IndexedSteps(const Plan& plan, const RankShare& share, uint64_t seed, const v1::Bookmark& start);

  PendingBatch BatchAt(uint64_t step) const;
  // The Bookmark.taken after `steps` steps.
  uint64_t TakenAfter(uint64_t steps) const;
  const Shift& shift() const { return shift_; }

 private:
  // The input rows of the plan's last batch stage that make up one batch.
  struct Extent {
    uint64_t pass = 0;
    BatchPart rows;
  };

  uint64_t BatchesIn(uint64_t samples) const;
  Extent ExtentOf(uint64_t batch) const;
  void PlanLastSteps();
  uint64_t BatchesBefore(uint64_t step) const;
  PendingBatch PartOfBatch(uint64_t first, uint64_t end) const;

  const Plan& plan_;
  RankShare share_;
  uint64_t seed_;
  uint64_t epoch_;
  // The samples in one pass, and the batch size. With a fixed size, a bookmark counts batches.
  uint64_t pass_samples_ = kEndless;
  uint64_t size_ = 1;
  uint64_t first_batch_ = 0;
  Shift shift_;
  bool pads_ = false;
  // If the last batches are spread, the first batch of the last step.
  std::optional<uint64_t> last_step_at_;
};

}  // namespace headrace::service
