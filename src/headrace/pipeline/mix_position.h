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
// A mix of other inputs or weights can continue from it. That mix keeps the places of the inputs
// that it lacks, begins those that are new, and counts its proportions afresh from `time`.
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
    uint64_t skip = 0;  // The samples after those, which were given before the input was dropped.
    uint64_t reach_pass = 0;  // These two are of its Reach, after the chunk.
    uint64_t reach_count = 0;
    Position inner;
  };

  // The samples that the lane had given beyond this position when the course changed. A later stage
  // reads them again, so they come in the same order before the new weights hold.
  struct Replay {
    struct Input {
      uint64_t key = 0;
      double share = 0;
      uint64_t until = 0;  // As `samples`.
    };

    uint64_t phase = 0;    // The id of the Phase that has the weights.
    uint64_t omitted = 0;  // The samples of inputs that have been dropped.
    double next_time = 0;  // The earliest from which the next weights count.
    std::vector<Input> inputs;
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
  uint64_t pass = 0;
  uint64_t given = 0;  // Samples in all. See Origin::turn.
  std::vector<Input> inputs;
  std::vector<Replay> replays;
};

}  // namespace headrace
