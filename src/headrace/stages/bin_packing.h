// Puts items of known sizes into few bins of one capacity.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace headrace {

// The numbers of a bin's items, rising.
using Bin = std::vector<uint32_t>;

// Each size is from 1 to `capacity`, and both limits are below 2^30. The bins come in a random
// order, which `key` chooses. Positions count these bins, so a change of the result is a change of
// a stored format.
std::vector<Bin> PackBins(std::span<const int64_t> sizes, int64_t capacity, int64_t items_max,
                          uint64_t key);

}  // namespace headrace
