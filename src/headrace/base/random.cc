#include "headrace/base/random.h"

#include <sys/random.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

namespace headrace {

// A Feistel network over the next power of four, applied until the result is in range.
uint64_t Permute(uint64_t index, uint64_t size, uint64_t key) {
  if (size <= 1) return index;
  // Narrower halves give visibly uneven permutations of a handful of items.
  constexpr int kHalfBitsMin = 3;
  constexpr uint64_t kRounds = 8;
  const int half_bits = std::max<int>(kHalfBitsMin, (std::bit_width(size - 1) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  do {
    uint64_t left = index >> half_bits;
    uint64_t right = index & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left ^= Scramble(key + (right * kRounds + round) * kGoldenRatio) & mask;
      std::swap(left, right);
    }
    index = (left << half_bits) | right;
  } while (index >= size);
  return index;
}

uint64_t Entropy() {
  uint64_t value = 0;
  if (getentropy(&value, sizeof value) != 0) std::abort();  // Tokens must never be guessable.
  return value;
}

}  // namespace headrace
