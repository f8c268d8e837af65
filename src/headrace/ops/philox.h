// The generator behind every random op. With a seed its values are TensorFlow's, so the use of the
// counters must stay as it is.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace headrace::ops {

// Philox4x32-10 (Salmon and others, 2011): each value of a counter gives a block of four words.
class Philox {
 public:
  Philox(uint64_t key, __uint128_t counter) : key_(key), counter_(counter) {}

  uint64_t key() const { return key_; }
  __uint128_t counter() const { return counter_; }
  Philox Skipping(uint64_t blocks) const { return {key_, counter_ + blocks}; }
  // As a new one would be after that many calls of Next.
  Philox AtWord(uint64_t words) const {
    Philox later = Skipping(words / block_.size());
    for (words %= block_.size(); words > 0; --words) later.Next();
    return later;
  }

  uint32_t Next() {
    if (used_ == block_.size()) Refill();
    return block_[used_++];
  }

  uint64_t NextWide() {
    const uint64_t bottom = Next();
    return uint64_t{Next()} << 32 | bottom;
  }

  // In [0, bound), without bias. `bound` is not zero.
  uint32_t Below(uint32_t bound) {
    const uint32_t surplus = -bound % bound;
    uint32_t word = Next();
    while (word < surplus) word = Next();
    return word % bound;
  }

  // In [0, 1). The bits become the fraction of a number in [1, 2).
  template <typename T>
  T Uniform() {
    if constexpr (std::is_same_v<T, float>) {
      return std::bit_cast<float>(0x3f800000 | (Next() & 0x7fffff)) - 1;
    } else {
      const uint64_t high = 0x3ff00000 | (Next() & 0xfffff);
      return std::bit_cast<double>(high << 32 | Next()) - 1;
    }
  }

  // Two values, by the Box-Muller transform.
  template <typename T>
  std::array<T, 2> Normals() {
    const T radius = std::sqrt(-2 * std::log(std::max(Uniform<T>(), static_cast<T>(1e-7))));
    const auto angle = static_cast<T>(2 * std::numbers::pi * Uniform<T>());
    return {std::sin(angle) * radius, std::cos(angle) * radius};
  }

 private:
  void Refill() {
    auto words = std::bit_cast<std::array<uint32_t, 4>>(counter_++);
    auto key = std::bit_cast<std::array<uint32_t, 2>>(key_);
#pragma GCC unroll 10
    for (int round = 0; round < 10; ++round, key[0] += 0x9e3779b9, key[1] += 0xbb67ae85) {
      const uint64_t first = uint64_t{0xd2511f53} * words[0];
      const uint64_t second = uint64_t{0xcd9e8d57} * words[2];
      words = {
          static_cast<uint32_t>(second >> 32) ^ words[1] ^ key[0], static_cast<uint32_t>(second),
          static_cast<uint32_t>(first >> 32) ^ words[3] ^ key[1], static_cast<uint32_t>(first)};
    }
    block_ = words;
    used_ = 0;
  }

  uint64_t key_;
  __uint128_t counter_;
  std::array<uint32_t, 4> block_{};
  size_t used_ = 4;
};

}  // namespace headrace::ops
