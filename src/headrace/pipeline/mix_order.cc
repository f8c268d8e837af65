#include "headrace/pipeline/mix_order.h"

#include <algorithm>
#include <cmath>

namespace headrace {
namespace {

using MixLeaves = std::vector<MixTree::Leaf>;

// The largest weight as an integer. All inputs' then add up to at most kLengthMax.
constexpr double kLargestWeight = static_cast<double>(kLengthMax) / kSourceInputsMax;
// No input's count is this far from its share.
constexpr uint64_t kCountErrorMax = 8;

// The inputs that have a weight, and what is left of each. IEEE 754 fixes the result of the one
// division, so all machines get the same integers.
MixLeaves LeavesOf(std::span<const double> weights, std::span<const uint64_t> keys,
                   std::span<const uint64_t> lengths, std::span<const uint64_t> counts,
                   uint64_t start) {
  const double largest = std::ranges::max(weights);
  MixLeaves leaves;
  for (uint32_t i = 0; i < weights.size(); ++i) {
    if (weights[i] == 0) continue;
    const auto weight = static_cast<uint64_t>(std::llround(weights[i] / largest * kLargestWeight));
    leaves.push_back({.input = i,
                      .key = MixKey(keys[i], start),
                      .weight = std::max<uint64_t>(weight, 1),
                      .length = lengths[i] == kEndless ? kEndless : lengths[i] - counts[i]});
  }
  return leaves;
}

uint64_t SumOfLengths(const MixLeaves& leaves) {
  uint64_t sum = 0;
  for (const MixTree::Leaf& leaf : leaves) {
    if (leaf.length == kEndless) return kEndless;
    sum += leaf.length;
  }
  return sum;
}

MixLeaves WithoutEnds(MixLeaves leaves) {
  for (MixTree::Leaf& leaf : leaves) leaf.length = kEndless;
  return leaves;
}

// Where `tree`, whose leaves have no ends, stops for those of `leaves`. By the weights, one leaf
// runs out first, at some position. The tree stops there, or a little later for that leaf's last
// sample, but before any sample that is missing. kEndless if that is beyond kLengthMax.
uint64_t FindFirstEnd(const MixTree& tree, const MixLeaves& leaves, size_t inputs) {
  uint64_t weights = 0;
  for (const MixTree::Leaf& leaf : leaves) weights += leaf.weight;
  const auto position_of = [&](const MixTree::Leaf& leaf, uint64_t count) {
    const __uint128_t position = (__uint128_t{count} * weights + leaf.weight / 2) / leaf.weight;
    return static_cast<uint64_t>(std::min<__uint128_t>(position, kLengthMax + 1));
  };
  const MixTree::Leaf& first = *std::ranges::min_element(leaves, {}, [&](const auto& leaf) {
    return std::pair(position_of(leaf, leaf.length), leaf.key);
  });
  if (first.length == kEndless) return kEndless;
  const uint64_t due = position_of(first, first.length);
  const auto reaches = [&](uint64_t end) {
    std::vector<uint64_t> counts(inputs);
    tree.Count(0, end, counts);
    const auto has_enough = [&](const auto& leaf) { return counts[leaf.input] <= leaf.length; };
    return std::ranges::all_of(leaves, has_enough) &&
           (end <= due || counts[first.input] < first.length ||
            tree.At(end - 1).input == first.input);
  };
  uint64_t low = 0;
  uint64_t high = position_of(first, first.length + kCountErrorMax);
  if (reaches(due)) low = due;
  if (low == due && !reaches(due + 1)) high = due;
  while (low < high) {
    const uint64_t middle = high - (high - low) / 2;
    if (reaches(middle)) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low > kLengthMax ? kEndless : low;
}

Status CheckTotalLength(const v1::Source::Mix& mix, std::span<const uint64_t> lengths) {
  uint64_t total = 0;
  for (int i = 0; i < mix.inputs_size(); ++i) {
    if (lengths[i] != kEndless) total += lengths[i];
    if (total > kLengthMax) {
      return InvalidArgument("mix: ", InputLabel(mix, i), " makes more than 2**62 samples in all");
    }
  }
  return {};
}

}  // namespace

StatusOr<MixOrder> MixOrder::Make(const v1::Source::Mix& mix, std::span<const uint64_t> lengths) {
  HR_RETURN_IF_ERROR(CheckTotalLength(mix, lengths));
  const MixSchedule schedule(mix);
  MixOrder order;
  order.inputs_ = lengths.size();
  order.has_schedule_ = schedule.phases() > 1;
  std::vector<uint64_t> keys(lengths.size());
  for (int i = 0; i < mix.inputs_size(); ++i) keys[i] = InputKey(mix, i);
  std::vector<uint64_t> counts(lengths.size());
  for (size_t phase = 0; phase < schedule.phases(); ++phase) {
    const uint64_t start = order.length_;
    MixLeaves leaves = LeavesOf(schedule.weights(phase), keys, lengths, counts, start);
    if (!mix.stops_at_first()) {
      std::erase_if(leaves, [](const MixTree::Leaf& leaf) { return leaf.length == 0; });
    }
    if (leaves.empty()) continue;  // The next phase begins early.
    MixTree tree(mix.stops_at_first() ? WithoutEnds(leaves) : leaves);
    const uint64_t supply =
        mix.stops_at_first() ? FindFirstEnd(tree, leaves, lengths.size()) : SumOfLengths(leaves);
    const uint64_t room = schedule.end(phase) == kEndless ? kEndless : schedule.end(phase) - start;
    const uint64_t length = std::min(supply, room);
    if (length > 0) order.phases_.push_back({start, counts, std::move(tree)});
    if (length > kLengthMax - start) {
      order.length_ = kEndless;
      break;
    }
    order.length_ += length;
    if (length > 0) order.phases_.back().tree.Count(0, length, counts);
    if (mix.stops_at_first() && supply < room) break;
  }
  return order;
}

MixOrder MixOrder::InTurn(size_t inputs) {
  MixOrder order;
  order.inputs_ = inputs;
  order.length_ = kEndless;
  order.is_in_turn_ = true;
  return order;
}

std::vector<MixOrder::Phase>::const_iterator MixOrder::PhaseOf(uint64_t position) const {
  return std::ranges::upper_bound(phases_, position, {}, &Phase::start) - 1;
}

MixDraw MixOrder::At(uint64_t position) const {
  if (is_in_turn_) return {static_cast<uint32_t>(position % inputs_), position / inputs_};
  const Phase& phase = *PhaseOf(position);
  const MixDraw draw = phase.tree.At(position - phase.start);
  return {draw.input, phase.counts_before[draw.input] + draw.index};
}

std::vector<uint64_t> MixOrder::CountsAt(uint64_t count) const {
  std::vector<uint64_t> counts(inputs_);
  if (count == 0) return counts;
  const Phase& phase = *PhaseOf(count - 1);
  counts = phase.counts_before;
  phase.tree.Count(0, count - phase.start, counts);
  return counts;
}

void MixOrder::Count(uint64_t begin, uint64_t end, std::span<uint64_t> counts) const {
  while (begin < end) {
    const auto phase = PhaseOf(begin);
    const uint64_t stop = phase + 1 == phases_.end() ? end : std::min(end, phase[1].start);
    phase->tree.Count(begin - phase->start, stop - phase->start, counts);
    begin = stop;
  }
}

}  // namespace headrace
