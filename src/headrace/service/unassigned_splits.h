#pragma once

#include <cstdint>
#include <deque>
#include <map>

#include "headrace/proto/data.pb.h"

namespace headrace::service {

// The most pieces that one ask is granted.
inline constexpr uint64_t kGrantMax = 1 << 16;

// The id of the lane that a remnant becomes for the consumer that gets it.
inline uint64_t AdoptedLaneId(const v1::Grant& grant) { return grant.serial() << 32; }

// The pieces of one epoch that nobody has been given yet. The dispatcher keeps it for a job with
// several consumers, and any other reader keeps its own.
class UnassignedSplits {
 public:
  // What `claim` should get, of `pieces` in each copy, if `consumers` draw on them.
  v1::Grant Offer(const v1::Claim& claim, uint64_t splits, uint64_t consumers) const;
  void Remove(const v1::Grant& grant);
  void Return(const v1::UnfinishedLane& unfinished) { unfinished_lanes_.push_back(unfinished); }

  // One grant of all that is gone.
  v1::Grant Granted() const;
  const std::deque<v1::UnfinishedLane>& unfinished_lanes() const { return unfinished_lanes_; }

 private:
  std::map<uint32_t, uint64_t> next_;  // By copy.
  std::deque<v1::UnfinishedLane> unfinished_lanes_;
};

}  // namespace headrace::service
