// Keyed randomness. Every value is a function of its key alone, the same on every platform.
// Changing anything here changes the batches that users get for a seed.
#pragma once

#include <cstdint>

namespace headrace {

// Scrambles the bits of `x` one to one (the SplitMix64 finaliser).
constexpr uint64_t Scramble(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

inline constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15ULL;

// Derives a key from `key` and further values. Their order matters.
template <typename... Values>
constexpr uint64_t MixKey(uint64_t key, Values... values) {
  ((key = Scramble(Scramble(key + kGoldenRatio) + static_cast<uint64_t>(values))), ...);
  return key;
}

// A small generator. The standard distributions are avoided because libraries may differ in them.
class Random {
 public:
  explicit Random(uint64_t key) : state_(key) {}

  uint64_t Next() { return Scramble(state_ += kGoldenRatio); }
  // In [0, bound).
  uint64_t Below(uint64_t bound) {
    return static_cast<uint64_t>((static_cast<__uint128_t>(Next()) * bound) >> 64);
  }
  // In [low, high).
  double Uniform(double low = 0, double high = 1) {
    return low + (high - low) * (static_cast<double>(Next() >> 11) * 0x1p-53);
  }

 private:
  uint64_t state_;
};

// Where a pseudo-random permutation of [0, size), chosen by `key`, sends `index`.
// Takes constant time and memory.
uint64_t Permute(uint64_t index, uint64_t size, uint64_t key);

// An unpredictable value from the operating system.
uint64_t Entropy();

}  // namespace headrace
