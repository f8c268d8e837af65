#include "headrace/service/reader/indexed_steps.h"

#include <algorithm>

namespace headrace::service {

IndexedSteps::IndexedSteps(const Plan& plan, const RankShare& share, uint64_t seed,
                           const v1::Bookmark& start)
    : plan_(plan), share_(share), seed_(seed), epoch_(start.epoch()) {
  if (plan.length == 0) return;
  if (plan.resizable.id != 0) {
    size_ = plan.resizable.batch.size;
    pass_samples_ = plan.resizable.input_length;
  }
  // A resume with another batch size may fall inside a batch. The shift moves the rest of this pass
  // so that its first batch starts at the next sample: after 6 of 16 samples, batches of 4 start at
  // 6, 10 and 14. The pass's last batch keeps its index, so later passes are unchanged.
  const uint64_t pass = start.taken() / pass_samples_;
  const uint64_t offset = start.taken() % pass_samples_;
  const uint64_t index = pass_samples_ == kEndless
                             ? offset / size_
                             : BatchesIn(pass_samples_) - BatchesIn(pass_samples_ - offset);
  first_batch_ = std::min(plan.length, pass * BatchesIn(pass_samples_) + index);
  shift_ = {pass, static_cast<int64_t>(offset - index * size_)};
  if (share.last_step == LastStep::kSpread && plan.length != kEndless) PlanLastSteps();
}

uint64_t IndexedSteps::BatchesIn(uint64_t samples) const {
  const bool drops = plan_.resizable.batch.remainder == v1::Stage::Batch::DROP;
  return drops ? samples / size_ : DivideUp(samples, size_);
}

IndexedSteps::Extent IndexedSteps::ExtentOf(uint64_t batch) const {
  Place place{.index = batch};
  auto planned = plan_.indexed_stages.rbegin();
  for (; !planned->Is<effect::Batch>(); ++planned) {
    place = planned->kind->random_access.get()->find(*planned, place, seed_, epoch_);
  }
  return {place.pass, RowsOfBatch(*planned, place, shift_)};
}

void IndexedSteps::PlanLastSteps() {
  const uint64_t left = plan_.length - first_batch_;
  pads_ = left % share_.world_size != 0;
  if (!pads_ || CuttingOf(plan_, share_) == Cutting::kImpossible) return;
  const uint64_t first =
      plan_.length - std::min(left, left % share_.world_size + share_.world_size);
  std::vector<uint64_t> rows;
  for (uint64_t batch = first; batch < plan_.length; ++batch) {
    rows.push_back(ExtentOf(batch).rows.count);
  }
  const std::optional<size_t> length = StepLength(rows, share_.world_size);
  if (!length) return;
  pads_ = false;
  last_step_at_ = *length == rows.size() ? first : first + *length;
}

uint64_t IndexedSteps::BatchesBefore(uint64_t step) const {
  const uint64_t left = plan_.length - first_batch_;
  if (last_step_at_ && step == left / share_.world_size) return *last_step_at_;
  return first_batch_ + std::min(step * share_.world_size, left);
}

PendingBatch IndexedSteps::BatchAt(uint64_t step) const {
  const uint64_t first = BatchesBefore(step);
  const std::optional<uint32_t> pick = share_.Pick(plan_.length - first);
  if (!pick) return {.epoch = epoch_, .ends_epoch = true};
  const uint64_t end = BatchesBefore(step + 1);
  if (last_step_at_ && end - first < share_.world_size) return PartOfBatch(first, end);
  return {.epoch = epoch_,
          .index = first + *pick,
          .padding = *pick != share_.rank,
          .epoch_pads = pads_,
          .is_fetched = true};
}

// Batches whose input rows are consecutive form one run, so that all ranks' parts are about equal.
PendingBatch IndexedSteps::PartOfBatch(uint64_t first, uint64_t end) const {
  std::vector<uint64_t> runs;
  std::vector<uint64_t> starts;  // Each run's first batch.
  Extent last;
  for (uint64_t batch = first; batch < end; ++batch) {
    const Extent next = ExtentOf(batch);
    if (runs.empty() || next.pass != last.pass ||
        next.rows.first != last.rows.first + last.rows.count) {
      runs.push_back(0);
      starts.push_back(batch);
    }
    runs.back() += next.rows.count;
    last = next;
  }
  const auto [run, rows] = PartOf(runs, share_);
  return {.epoch = epoch_, .index = starts[run], .is_fetched = true, .part = rows};
}

uint64_t IndexedSteps::TakenAfter(uint64_t steps) const {
  if (plan_.length == 0) return 0;
  const uint64_t batch = BatchesBefore(steps);
  const uint64_t pass = batch / BatchesIn(pass_samples_);
  const uint64_t offset = batch % BatchesIn(pass_samples_) * size_;
  return pass * pass_samples_ + offset + (pass == shift_.pass ? shift_.samples : 0);
}

}  // namespace headrace::service
