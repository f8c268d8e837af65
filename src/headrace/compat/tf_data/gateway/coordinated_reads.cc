#include "headrace/compat/tf_data/gateway/coordinated_reads.h"

#include <algorithm>
#include <utility>

namespace headrace::compat::tf_data {
namespace {

// Consumers pass a post over at most this many rounds apart, unless one has restarted.
constexpr int kSpreadMax = kRoundsKeptMax + 1;

}  // namespace

bool SkewTracker::uneven() const {
  const auto is_uncounted = [&](const TaskGroup& group) {
    return group.closed() && group.partial() && !RemovedByAll(group);
  };
  return !record_.leads().empty() || !settling_.empty() ||
         std::ranges::any_of(record_.groups(), is_uncounted);
}

bool SkewTracker::RemovedByAll(const TaskGroup& group) const {
  return group.closed() && std::cmp_greater_equal(group.removed_in().size(), consumers_);
}

gateway::RoundSkip SkewTracker::OnProposal(TaskGroup& group, const gateway::RoundSkip& proposal) {
  auto& skips = *group.mutable_skips();
  if (!skips.empty() && skips.rbegin()->round() == proposal.round()) return *skips.rbegin();
  if (proposal.partial()) group.set_partial(true);
  gateway::RoundSkip skip = proposal;
  for (int consumer = 0; !skip.all() && consumer < record_.leads_size(); ++consumer) {
    if (record_.leads(consumer) == 0) continue;
    record_.set_leads(consumer, record_.leads(consumer) - 1);
    skip.add_consumers(consumer);
  }
  if (!skip.consumers().empty()) {
    Normalize();
    last_skipped_ = std::max(last_skipped_, skip.round());
    settling_.insert(record_.clients().begin(), record_.clients().end());
  } else if (!skip.all()) {
    return skip;
  }
  if (skips.size() == kSpreadMax) skips.erase(skips.begin());
  *skips.Add() = skip;
  return skip;
}

void SkewTracker::OnRemovedByAll(const TaskGroup& group) {
  int64_t first = INT64_MAX;
  for (const auto& [consumer, round] : group.removed_in()) first = std::min(first, round);
  record_.mutable_leads()->Resize(static_cast<int>(consumers_), 0);
  for (const auto& [consumer, round] : group.removed_in()) {
    uint32_t& lead = record_.mutable_leads()->at(static_cast<int>(consumer));
    lead += static_cast<uint32_t>(std::min<int64_t>(round - first, kSpreadMax));
    // A skip is counted when it is proposed, and these never arrived.
    for (const gateway::RoundSkip& skip : group.skips()) {
      const bool named = skip.all() || std::ranges::binary_search(skip.consumers(), consumer);
      if (named && skip.round() >= round) ++lead;
    }
  }
  Normalize();
}

void SkewTracker::OnHeartbeat(const stock_data::HeartbeatRequest& request) {
  if (request.round() > last_skipped_) settling_.erase(request.client());
}

void SkewTracker::Normalize() {
  const auto [least, most] = std::ranges::minmax(record_.leads());
  for (uint32_t& lead : *record_.mutable_leads()) lead -= least;
  if (least == most) record_.clear_leads();
}

}  // namespace headrace::compat::tf_data
