// What the inputs of a mix have supplied. It follows from a bookmark alone, so it is the same on
// every rank and after a resume, and costs nothing until it is asked for.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "headrace/pipeline/range_progress.h"
#include "headrace/proto/bookmark.pb.h"

namespace headrace {

// Whatever is absent cannot be told from the bookmark.
struct InputStats {
  std::string name;
  std::optional<uint64_t> samples;
  std::optional<uint64_t> units;  // What the weights count: samples, or the length of `by`.
  std::optional<double> passes;
  std::vector<InputStats> inputs;  // If it is a mix too.
};

// Where each of the lanes is that divide a plan's splits.
struct LanePlaces {
  explicit LanePlaces(size_t lanes = 0) : reaches(lanes), cursors(lanes) {}

  std::vector<Reach> reaches;
  std::vector<std::span<const uint64_t>> cursors;  // What they have saved. None: a lane's start.
};

// A sample counts once a lane has read it, or, before pack(split=True), has begun to pack it. Not
// thread-safe.
class InputCounter {
 public:
  // Borrows `source` and its `plan`.
  InputCounter(const v1::Source& source, const Plan& plan);

  // One for each input, from the epoch's start up to the bookmark. None if the source is no mix.
  std::vector<InputStats> Count(const v1::Bookmark& bookmark);

 private:
  std::vector<InputStats> CountIndexed(uint64_t taken) const;
  std::vector<InputStats> CountInLanes(const LanePlaces& places);
  std::vector<InputStats> CountInMixedLanes(const LanePlaces& places);
  // For the input of a mix in lanes, which has given `samples`.
  std::optional<double> CountPassesInLanes(uint64_t samples, const LanePlaces& places) const;

  const v1::Source& source_;
  const Plan& plan_;
  std::optional<RangeTally> ranges_;  // For lanes after an indexed mix.
  std::vector<InputCounter> inputs_;  // For a mix in lanes, with the InputKey of each.
  std::map<uint64_t, size_t> input_by_key_;
};

}  // namespace headrace
