#include "headrace/service/unassigned_splits.h"

#include <algorithm>

namespace headrace::service {
namespace {

// A split that is granted early waits in its lane while other lanes may be idle. So unless it needs
// more, a lane gets at most a quarter of its fair share: 10 of 400 splits, if 10 lanes ask.
constexpr uint64_t kShareDivisor = 4;

}  // namespace

v1::Grant UnassignedSplits::Offer(const v1::Claim& claim, uint64_t splits,
                                  uint64_t consumers) const {
  v1::Grant grant;
  grant.set_serial(claim.serial());
  grant.set_epoch(claim.epoch());
  const bool wants_work = claim.awaits_end() || !claim.asks().empty();
  if (wants_work && !unfinished_lanes_.empty())
    *grant.mutable_unfinished() = unfinished_lanes_.front();
  std::map<uint32_t, uint64_t> offered;
  for (const v1::Claim::Ask& ask : claim.asks()) {
    const auto known = next_.find(ask.copy());
    uint64_t& next =
        offered.try_emplace(ask.copy(), known == next_.end() ? 0 : known->second).first->second;
    const uint64_t left = splits - std::min(next, splits);
    const uint64_t spare = left / (kShareDivisor * consumers * claim.asks_size());
    v1::Grant::Range& range = *grant.add_ranges();
    range.set_copy(ask.copy());
    range.set_first(next);
    range.set_count(std::min({left, kGrantMax, std::max(ask.need(), std::min(ask.want(), spare))}));
    range.set_last(range.count() == left);
    next += range.count();
  }
  return grant;
}

void UnassignedSplits::Remove(const v1::Grant& grant) {
  for (const v1::Grant::Range& range : grant.ranges()) {
    next_[range.copy()] = range.first() + range.count();
  }
  if (grant.has_unfinished() && !unfinished_lanes_.empty()) unfinished_lanes_.pop_front();
}

v1::Grant UnassignedSplits::Granted() const {
  v1::Grant grant;
  for (const auto& [copy, next] : next_) {
    v1::Grant::Range& range = *grant.add_ranges();
    range.set_copy(copy);
    range.set_count(next);
  }
  return grant;
}

}  // namespace headrace::service
