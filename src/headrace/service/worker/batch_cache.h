#pragma once

#include <deque>
#include <map>
#include <optional>

#include "headrace/service/worker/lane_work.h"

namespace headrace::service {

// Caches recent batches of the jobs with share=True, within a budget. The oldest are evicted first,
// even if a reader still wants them; they are then computed again.
class BatchCache {
 public:
  struct Key {
    auto operator<=>(const Key&) const = default;

    uint64_t job = 0;
    LaneKey lane;
    uint64_t index = 0;
  };
  // None stands for the end of a lane.
  using Entry = std::optional<LaneResult::Batch>;

  explicit BatchCache(size_t bytes_max) : bytes_max_(bytes_max) {}

  // Null if it is not cached. The result is valid until the next Add or Forget.
  const Entry* Find(const Key& key) const;
  void Add(const Key& key, const Entry& entry);
  void Forget(uint64_t job);

 private:
  size_t bytes_max_;
  size_t bytes_ = 0;
  std::map<Key, Entry> entries_;
  std::deque<Key> by_age_;
};

}  // namespace headrace::service
