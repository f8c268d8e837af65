#pragma once

#include <deque>
#include <map>
#include <optional>

#include "headrace/service/worker/lane_cache.h"

namespace headrace::service {

// The recent batches of all jobs that share theirs, within a budget. The oldest go first, whoever
// may still want them: that reader then has them computed again.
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

  // Valid until the next change.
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
