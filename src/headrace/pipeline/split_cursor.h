#pragma once

#include <memory>
#include <span>
#include <vector>

#include "headrace/pipeline/cursor.h"
#include "headrace/pipeline/source.h"

namespace headrace {

inline constexpr uint32_t kInterleavedMax = 16;

// How splits go to lanes: round-robin, starting one lane further on each pass, so that a repeated
// pipeline loads the lanes evenly. With 3 splits and 2 lanes, lane 0 reads splits 0 and 2 in the
// first pass, and split 1 in the second.
struct SplitAssignment {
  uint64_t splits = 0;
  uint32_t lanes = 1;
  bool shuffled = false;  // Assign them in a random order, and interleave each lane's splits.
  // If set, the lane reads the splits that it is granted. Their numbers run on through all passes.
  bool on_demand = false;
  // If it has each split's samples, a shuffle gives a lane the same number in every epoch, so that
  // the number of batches is known. Lanes then trade only splits of equal length.
  std::span<const uint64_t> lengths;
  uint32_t interleaved = kInterleavedMax;  // If shuffled: how many splits a lane reads at a time.
  bool rotates = true;                     // If not, a lane has the same places in every pass.

  enum class Marks {
    kNone,
    kPeriods,  // For the merge: those of the splits' cursors.
    kUnread,   // For a mix: those periods too, and LaneMarks::unread.
  } marks = Marks::kNone;
  double smallest = 1;  // For kUnread: the size of the smallest split over the mean.
};

// The places `share`, `share + lanes` and so on, in the order of the splits, are a share. This is
// the one that a lane reads in a pass.
inline uint64_t ShareOfLane(uint32_t lane, uint64_t pass, uint64_t lanes) {
  return (lane + lanes - pass % lanes) % lanes;
}

// The samples in each share, for a SplitAssignment that has these members.
std::vector<uint64_t> LengthsOfShares(std::span<const uint64_t> lengths, uint32_t lanes,
                                      bool shuffled);

// The first stage of every lane.
CursorFactory ReadSplits(std::shared_ptr<const Splits> splits, const SplitAssignment& assignment);

}  // namespace headrace
