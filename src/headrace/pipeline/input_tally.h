// Counts what the inputs of an indexed mix have given to ranges of a plan's indices.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "headrace/pipeline/plan.h"

namespace headrace {

// The plan's source must be an indexed mix. The plan must outlive the tally.
class InputTally {
 public:
  explicit InputTally(const Plan& plan);

  // Adds, `times` over, the outputs from `begin` up to `end` of the first `stages` indexed stages.
  void Add(size_t stages, uint64_t begin, uint64_t end, uint64_t times = 1);
  // Likewise for all of those stages.
  void AddOutputs(uint64_t begin, uint64_t end, uint64_t times = 1) {
    Add(plan_->indexed_stages.size(), begin, end, times);
  }

  // False once a range has come from scattered positions of the mix, as after split().
  bool is_known() const { return is_known_; }
  std::span<const uint64_t> samples() const { return samples_; }
  // Null unless that input is an indexed mix too.
  const InputTally* Inner(size_t input) const;

 private:
  void AddPositions(uint64_t begin, uint64_t end, uint64_t times);

  const Plan* plan_;
  bool is_known_ = true;
  std::vector<uint64_t> samples_;
  std::map<size_t, InputTally> inner_;
};

// How often an indexed plan has gone through what it repeats, or else through all of itself, once
// it has given `outputs`. None if that has no length.
std::optional<double> CountPasses(const Plan& plan, uint64_t outputs);

}  // namespace headrace
