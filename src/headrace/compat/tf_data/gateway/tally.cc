#include "headrace/compat/tf_data/gateway/tally.h"

#include <algorithm>
#include <utility>

namespace headrace::compat::tf_data {
namespace {

// Consumers pass a post over at most this many rounds apart, unless one has restarted.
constexpr int kSpreadMax = kRoundsKeptMax + 1;

}  // namespace

bool Tally::uneven() const {
  const auto is_uncounted = [&](const Post& post) {
    return post.gone() && post.partial() && !PassedByAll(post);
  };
  return !record_.leads().empty() || !settling_.empty() ||
         std::ranges::any_of(record_.posts(), is_uncounted);
}

bool Tally::PassedByAll(const Post& post) const {
  return post.gone() && std::cmp_greater_equal(post.passed_in().size(), consumers_);
}

gateway::Skip Tally::OnProposal(Post& post, const gateway::Skip& proposal) {
  auto& skips = *post.mutable_skips();
  if (!skips.empty() && skips.rbegin()->round() == proposal.round()) return *skips.rbegin();
  if (proposal.partial()) post.set_partial(true);
  gateway::Skip skip = proposal;
  for (int consumer = 0; !skip.all() && consumer < record_.leads_size(); ++consumer) {
    if (record_.leads(consumer) == 0) continue;
    record_.set_leads(consumer, record_.leads(consumer) - 1);
    skip.add_consumers(consumer);
  }
  if (!skip.consumers().empty()) {
    Level();
    last_sat_out_ = std::max(last_sat_out_, skip.round());
    settling_.insert(record_.clients().begin(), record_.clients().end());
  } else if (!skip.all()) {
    return skip;
  }
  if (skips.size() == kSpreadMax) skips.erase(skips.begin());
  *skips.Add() = skip;
  return skip;
}

void Tally::OnPassedByAll(const Post& post) {
  int64_t first = INT64_MAX;
  for (const auto& [consumer, round] : post.passed_in()) first = std::min(first, round);
  record_.mutable_leads()->Resize(static_cast<int>(consumers_), 0);
  for (const auto& [consumer, round] : post.passed_in()) {
    uint32_t& lead = record_.mutable_leads()->at(static_cast<int>(consumer));
    lead += static_cast<uint32_t>(std::min<int64_t>(round - first, kSpreadMax));
    // A skip is counted when it is proposed, and these never arrived.
    for (const gateway::Skip& skip : post.skips()) {
      const bool named = skip.all() || std::ranges::binary_search(skip.consumers(), consumer);
      if (named && skip.round() >= round) ++lead;
    }
  }
  Level();
}

void Tally::OnHeartbeat(const stock_data::HeartbeatRequest& request) {
  if (request.round() > last_sat_out_) settling_.erase(request.client());
}

void Tally::Level() {
  const auto [least, most] = std::ranges::minmax(record_.leads());
  for (uint32_t& lead : *record_.mutable_leads()) lead -= least;
  if (least == most) record_.clear_leads();
}

}  // namespace headrace::compat::tf_data
