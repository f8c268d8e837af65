#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "headrace/proto/bookmark.pb.h"

namespace headrace::service {

// A few bookmarks of one epoch, from which lanes can run on to a step without starting afresh. They
// lie closest together near the one that was added last, so the way to a step is of the order of
// that step's distance from there.
class RecentBookmarks {
 public:
  static constexpr size_t kKeptMax = 16;

  // Forgets those of another epoch.
  void Add(v1::Bookmark bookmark);
  void Clear() { by_step_.clear(); }
  // The last one that is not after `step`.
  std::optional<v1::Bookmark> Before(uint64_t epoch, uint64_t step) const;

 private:
  std::map<uint64_t, v1::Bookmark> by_step_;
};

}  // namespace headrace::service
