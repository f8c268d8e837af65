// How many elements a dataset has, and how many parts those can feed.
#pragma once

#include <algorithm>
#include <cstdint>

namespace headrace::compat::importer {

// TensorFlow's numbers for a cardinality.
inline constexpr int64_t kInfinite = -1;
inline constexpr int64_t kUnknown = -2;

inline constexpr uint64_t kAnyParts = UINT64_MAX;

inline uint64_t PartsFor(int64_t cardinality) {
  return cardinality < 0 ? kAnyParts : std::max<uint64_t>(cardinality, 1);
}

}  // namespace headrace::compat::importer
