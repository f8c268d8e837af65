#include "headrace/pipeline/input_tally.h"

#include <algorithm>

#include "headrace/pipeline/mix_order.h"

namespace headrace {

InputTally::InputTally(const Plan& plan) : plan_(&plan), samples_(plan.inputs.size()) {
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    if (plan.inputs[i].mix_order) inner_.emplace(i, plan.inputs[i]);
  }
}

void InputTally::Add(size_t stages, uint64_t begin, uint64_t end, uint64_t times) {
  if (begin >= end || times == 0) return;
  if (stages == 0) return AddPositions(begin, end, times);
  const PlannedStage& last = plan_->indexed_stages[--stages];
  const uint64_t length = last.input_length;
  if (last.Is<effect::OneToOne, effect::Filter>() ||
      (last.Is<effect::Shuffle>() && end - begin == length)) {
    Add(stages, begin, end, times);
  } else if (const auto* slice = last.As<effect::Slice>()) {
    Add(stages, slice->skip + begin, slice->skip + end, times);
  } else if (const auto* batch = last.As<effect::Batch>()) {
    Add(stages, begin * batch->size, std::min(length, end * batch->size), times);
  } else if (last.Is<effect::Repeat>() && begin / length == end / length) {
    Add(stages, begin % length, end % length, times);
  } else if (last.Is<effect::Repeat>()) {
    Add(stages, begin % length, length, times);
    Add(stages, 0, length, times * (end / length - begin / length - 1));
    Add(stages, 0, end % length, times);
  } else {
    is_known_ = false;
  }
}

void InputTally::AddPositions(uint64_t begin, uint64_t end, uint64_t times) {
  const MixOrder& order = *plan_->mix_order;
  if (times == 1 && inner_.empty()) return order.Count(begin, end, samples_);
  const std::vector<uint64_t> before = order.CountsAt(begin);
  const std::vector<uint64_t> after = order.CountsAt(end);
  for (size_t i = 0; i < samples_.size(); ++i) samples_[i] += times * (after[i] - before[i]);
  for (auto& [i, inner] : inner_) inner.AddOutputs(before[i], after[i], times);
}

const InputTally* InputTally::Inner(size_t input) const {
  const auto found = inner_.find(input);
  return found == inner_.end() ? nullptr : &found->second;
}

std::optional<double> CountPasses(const Plan& plan, uint64_t outputs) {
  const PlannedStages& stages = plan.indexed_stages;
  const auto repeat = std::ranges::find_if(stages, &PlannedStage::Is<effect::Repeat>);
  const uint64_t length = repeat == stages.end() ? plan.length : repeat->input_length;
  if (length == kEndless || length == 0) return std::nullopt;
  auto passes = static_cast<double>(outputs) / static_cast<double>(length);
  for (auto later = repeat; later != stages.end(); ++later) {
    if (const auto* batch = later->As<effect::Batch>()) passes *= static_cast<double>(batch->size);
  }
  return passes;
}

}  // namespace headrace
