#pragma once

#include <vector>

#include "headrace/pipeline/cursor.h"

namespace headrace {

// How far a lane has read in its source. A position is often from before that, since a stage that
// holds samples reads them again when it is restored. So a change of course leaves the samples up
// to here as they were. Positions hold it, so it is a stored format, from plan version 2.
struct Reach {
  // The lane's share of one input of a mix that runs in lanes.
  struct Input {
    uint64_t key = 0;      // See InputKey.
    uint64_t samples = 0;  // That the mix has given.
    double share = 0;
    uint64_t pass = 0;  // These two are of the input's own source.
    uint64_t count = 0;
    uint64_t units = 0;  // Of `samples`, with `by`.
  };

  // Zeros give the start.
  static Reach Read(PositionReader& position);
  void AppendTo(Position& position) const;

  uint64_t pass = 0;   // Of a repeat that runs in the lanes.
  uint64_t count = 0;  // Samples in that pass.
  // Set if `count` is that of the document that a pack is at, which can do without those that it
  // has read ahead. It has given `tokens` of the document with this key, or else all.
  bool is_of_pack = false;
  uint64_t key = 0;
  uint64_t tokens = 0;
  std::vector<Input> inputs;
  uint64_t last_input = 0;  // The key of the one that has that document.
};

}  // namespace headrace
