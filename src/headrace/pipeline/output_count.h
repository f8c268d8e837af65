#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "headrace/pipeline/plan.h"

namespace headrace {

inline std::span<const uint64_t> SplitLengthsOf(const v1::Source& source) {
  return {source.split_lengths().data(), static_cast<size_t>(source.split_lengths_size())};
}

// How many outputs the reader of a plan with lanes delivers in each epoch, given how many samples
// each split has. None if a stage or the sharding makes that depend on the data or on timing. It
// holds only if the lanes are given the splits' lengths: see SplitAssignment.
std::optional<uint64_t> CountLaneOutputs(const Plan& plan, std::span<const uint64_t> split_lengths);

}  // namespace headrace
