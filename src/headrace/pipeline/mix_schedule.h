// What both kinds of mix read from their message: the inputs' names, and the weights at each count.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "headrace/pipeline/registry.h"

namespace headrace {

// Of a mix or a concatenation.
inline constexpr int kSourceInputsMax = 1 << 16;

// Fails, naming the input or the count, unless the message is valid. Nothing else checks it.
Status CheckMix(const v1::Source& source);

// The weights of a valid mix. A phase is a range of the mix's counts with one set of weights.
class MixSchedule {
 public:
  explicit MixSchedule(const v1::Source::Mix& mix);

  size_t phases() const { return starts_.size(); }
  uint64_t start(size_t phase) const { return starts_[phase]; }
  // kEndless for the last.
  uint64_t end(size_t phase) const { return phase + 1 < phases() ? starts_[phase + 1] : kEndless; }
  // One for each input, as given. Some may be zero, but not all.
  std::span<const double> weights(size_t phase) const { return weights_[phase]; }
  // The phase of what follows the first `count` samples, or units of `by`.
  size_t PhaseAt(uint64_t count) const;
  // Whether the input has a weight in `phase` or after it.
  bool IsDrawn(size_t input, size_t phase = 0) const;

 private:
  std::vector<uint64_t> starts_;
  std::vector<std::vector<double>> weights_;
};

// An input without a name is named by its number.
std::string InputName(const v1::Source::Mix& mix, int input);
// For messages: "input 2" or "input 'web'".
std::string InputLabel(const v1::Source::Mix& mix, int input);
// Keys the input's randomness and its samples. Changing it changes users' batches.
uint64_t InputKey(const v1::Source::Mix& mix, int input);

// Like MarkInput, but the sample's key and identity depend on InputKey, and not on `input`.
template <typename SampleOrRow>
void MarkNamedInput(SampleOrRow& sample, uint64_t key, size_t input, size_t count) {
  sample.key = MixKey(sample.key, key);
  sample.identity = MixKey(sample.identity, key);
  sample.origin.input = sample.origin.input * count + input;
}

}  // namespace headrace
