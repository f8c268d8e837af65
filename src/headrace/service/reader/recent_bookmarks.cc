#include "headrace/service/reader/recent_bookmarks.h"

#include <algorithm>
#include <cmath>

namespace headrace::service {

void RecentBookmarks::Add(v1::Bookmark bookmark) {
  if (!by_step_.empty() && by_step_.begin()->second.epoch() != bookmark.epoch()) Clear();
  const uint64_t latest = bookmark.step();
  by_step_[latest] = std::move(bookmark);
  if (by_step_.size() <= kKeptMax) return;
  // Drops the one that leaves the smallest gap for its distance. The outermost two stay.
  auto dropped = by_step_.end();
  double least = HUGE_VAL;
  for (auto entry = std::next(by_step_.begin()); std::next(entry) != by_step_.end(); ++entry) {
    const uint64_t gap = std::next(entry)->first - std::prev(entry)->first;
    const uint64_t distance = std::max(latest, entry->first) - std::min(latest, entry->first);
    if (distance == 0) continue;
    const double loss = static_cast<double>(gap) / static_cast<double>(distance);
    if (loss >= least) continue;
    least = loss;
    dropped = entry;
  }
  by_step_.erase(dropped);
}

std::optional<v1::Bookmark> RecentBookmarks::Before(uint64_t epoch, uint64_t step) const {
  const auto after = by_step_.upper_bound(step);
  if (after == by_step_.begin() || std::prev(after)->second.epoch() != epoch) return std::nullopt;
  return std::prev(after)->second;
}

}  // namespace headrace::service
