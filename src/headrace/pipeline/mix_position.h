// The position of one lane of a mix that runs in lanes. It is a stored format, from plan version 2.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "headrace/pipeline/cursor.h"

namespace headrace {

// The most samples that the mix reads of an input at once.
inline constexpr uint64_t kMixChunkMax = 1024;

// Times are counts of the whole mix: samples, or units of `by`.
//
// A mix of other inputs or weights can continue from it. That mix passes over the inputs that it
// lacks, begins those that are new, and counts its proportions afresh from `time`.
struct MixPosition {
  enum class State {
    kRunning,
    kWaiting,  // A share has ended, and the lane gives way to those that have all of theirs.
    kEnded,
  };

  // The lane has one for each input of which it has a share.
  struct Input {
    // About how many samples the share has in one pass. None until it has finished one.
    std::optional<double> SamplesOfPass() const;

    uint64_t key = 0;      // See InputKey.
    uint64_t samples = 0;  // These two count what the lane has given, in this pass of the mix.
    uint64_t units = 0;    // Zero without `by`.
    uint64_t pass = 0;     // The input's passes that the lane has finished before its present one.
    uint64_t counted = 0;  // Samples or units since `origin`.
    std::optional<double> ended_at;
    uint64_t chunk = 0;  // How many samples it reads at once from `inner`.
    // If it has read them: how many it has given, and their digest.
    std::optional<uint64_t> used;
    uint64_t digest = 0;
    uint64_t before_pass = 0;  // About how many of `samples` are of the passes before `pass`.
    Position inner;
  };

  // Zeros give the start.
  static StatusOr<MixPosition> Read(PositionReader& position);
  // From a whole position of a lane whose source is such a mix: that ends with the mix's numbers.
  // If a later stage holds a window, they are from before the window.
  static StatusOr<MixPosition> FromLane(std::span<const uint64_t> position);
  // The last of the numbers is how many there are.
  void AppendTo(Position& position) const;

  uint64_t course = 0;  // A digest of all that decides when the lane's samples are due.
  double time = 0;      // Of the last sample.
  double origin = 0;    // Since when the proportions are counted.
  State state = State::kRunning;
  double waits_since = 0;
  uint64_t since_end = 0;  // Samples, since a share last ended.
  std::vector<Input> inputs;
};

}  // namespace headrace
