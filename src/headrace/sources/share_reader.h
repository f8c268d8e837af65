#pragma once

#include <vector>

#include "headrace/pipeline/mix_position.h"
#include "headrace/sources/lane_mix.h"

namespace headrace {

// Reads one lane's share of one input of a mix, a chunk at a time. Each call takes the input's part
// of the lane's position, `at`, and keeps it up to date. Borrows `mix`.
class ShareReader {
 public:
  // `number` is the input's in the mix, and `part` is the lane's in the input.
  ShareReader(const LaneMix& mix, uint32_t number, uint32_t part, uint64_t pass)
      : mix_(mix), input_(mix.inputs[number]), number_(number), part_(part), pass_(pass) {}

  // From its first read until End.
  bool is_open() const { return cursor_ != nullptr; }
  // With `by`: of the chunk's sample at `index`.
  uint64_t LengthAt(uint64_t index) const { return lengths_[index]; }
  LaneMarks Marks() const;

  // Afterwards `at` has `used`, unless the share has ended.
  Status ReadChunk(MixPosition::Input& at, uint64_t count, const Context& context);
  // The chunk's next sample. `at` must have `used`.
  Sample Take(MixPosition::Input& at);
  // For a share that has ended. Fails if an input that should never end has no sample at all, and
  // so would stop the mix.
  Status End(MixPosition::Input& at, const Context& context);

  // Opens the share at `at`, and reads its chunk again.
  Status Restore(MixPosition::Input& at, const Context& context);
  // Passes over the samples that were given before the input was dropped.
  Status SkipGiven(MixPosition::Input& at, const Context& context);

 private:
  Context Inner(Context context) const;
  Status CheckOtherShares(const Context& context) const;
  Status MeasureChunk(const Context& context);
  StatusOr<uint64_t> Measure(Sample& sample, const Context& context) const;
  void CloseChunk(MixPosition::Input& at, uint64_t next_chunk);

  const LaneMix& mix_;
  const LaneMix::Input& input_;
  uint32_t number_;
  uint32_t part_;
  uint64_t pass_;
  CursorPtr cursor_;
  Samples chunk_;                  // What has been read, of which the position's `used` are gone.
  std::vector<uint64_t> lengths_;  // Of those, with `by`.
  uint64_t next_chunk_ = 1;
};

}  // namespace headrace
