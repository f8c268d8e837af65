// Tells the reader about samples that a stage has dropped or truncated, as they were too long.
#pragma once

#include <algorithm>
#include <functional>
#include <string>

#include "headrace/pipeline/sample.h"

namespace headrace {

// For example "line 3 of a.jsonl: its length is 9000, and a row's 8192".
using DescribeLong = std::function<std::string()>;

// `counter` is StageSetup::skip_counter, of a stage whose effect has `drops_long`.
inline void CountSeen(size_t counter, uint64_t samples, const Context& context) {
  if (context.skips) context.skips->counts[counter].seen += samples;
}

// For a sample that has been counted as seen. Fails if the lane seems to have no other kind.
inline Status CountDropped(size_t counter, const DescribeLong& describe, const Context& context) {
  if (!context.skips) return {};
  Skips::Count& count = context.skips->counts[counter];
  if (++count.skipped <= Flaws::kMessagesMax) context.skips->errors.push_back(describe());
  if (count.skipped < std::max(count.seen, kSeenMin)) return {};
  return DataError("all ", count.seen, " samples of a lane were too long; the last: ", describe());
}

inline void CountTruncated(const DescribeLong& describe, const Context& context) {
  if (context.flaws && ++context.flaws->truncated <= Flaws::kMessagesMax) {
    context.flaws->truncations.push_back(describe());
  }
}

}  // namespace headrace
