#pragma once

#include <cstdint>
#include <deque>
#include <map>

#include "headrace/proto/data.pb.h"

namespace headrace::service {

// The most splits that one Claim::Ask is granted.
inline constexpr uint64_t kGrantMax = 1 << 16;

// The lane id under which a consumer continues the unfinished lane in `grant`.
inline uint64_t AdoptedLaneId(const v1::Grant& grant) { return grant.serial() << 32; }

// The splits of one epoch that no lane has yet, and the unfinished lanes that wait for a consumer.
// The dispatcher keeps this for a job with consumers. Any other unordered reader keeps its own.
class UnassignedSplits {
 public:
  // The grant for `claim`, if each copy has `splits` in all and `consumers` share them.
  v1::Grant Offer(const v1::Claim& claim, uint64_t splits, uint64_t consumers) const;
  void Remove(const v1::Grant& grant);
  void Return(const v1::UnfinishedLane& unfinished) { unfinished_lanes_.push_back(unfinished); }

  // A single grant of all splits that have been removed, for a snapshot.
  v1::Grant Granted() const;
  const std::deque<v1::UnfinishedLane>& unfinished_lanes() const { return unfinished_lanes_; }

 private:
  std::map<uint32_t, uint64_t> next_;  // By copy.
  std::deque<v1::UnfinishedLane> unfinished_lanes_;
};

}  // namespace headrace::service
