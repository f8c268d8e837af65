// Which input has each position of an indexed mix.
//
// Each input is read in its own order, without gaps. Within a phase of the schedule, its count in
// any prefix is within a sample or two of its share. The order follows from the inputs' names,
// weights and lengths. It is the same for every seed, epoch and pass, and so is the length.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "headrace/pipeline/mix_schedule.h"
#include "headrace/pipeline/mix_tree.h"

namespace headrace {

// Immutable, and so thread-safe. Its size does not depend on the inputs' lengths.
class MixOrder {
 public:
  // For a mix that CheckMix accepts, with a length or kEndless for each input.
  static StatusOr<MixOrder> Make(const v1::Source::Mix& mix, std::span<const uint64_t> lengths);
  // Without end. Sample i of input k is at position i * inputs + k. It has only At.
  static MixOrder InTurn(size_t inputs);

  // It may be kEndless. The positions below must be within it.
  uint64_t length() const { return length_; }
  bool has_schedule() const { return has_schedule_; }

  MixDraw At(uint64_t position) const;
  // How many samples each input has among the first `count`.
  std::vector<uint64_t> CountsAt(uint64_t count) const;
  // Adds to `counts` how many each has from `begin` up to `end`. A short range takes few steps,
  // however many inputs there are.
  void Count(uint64_t begin, uint64_t end, std::span<uint64_t> counts) const;

 private:
  struct Phase {
    uint64_t start = 0;
    std::vector<uint64_t> counts_before;
    MixTree tree;
  };

  // `position` is that of a sample.
  std::vector<Phase>::const_iterator PhaseOf(uint64_t position) const;

  size_t inputs_ = 0;
  uint64_t length_ = 0;
  bool has_schedule_ = false;
  bool is_in_turn_ = false;
  std::vector<Phase> phases_;  // Those that have samples.
};

}  // namespace headrace
