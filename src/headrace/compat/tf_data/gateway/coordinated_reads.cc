#include "headrace/compat/tf_data/gateway/coordinated_reads.h"

#include <algorithm>
#include <utility>

namespace headrace::compat::tf_data {
namespace {

// Consumers remove a task at most this many rounds apart, unless one has restarted.
constexpr int kSpreadMax = kRoundsKeptMax + 1;
// A consumer whose tasks have all closed advances only a round or so in each heartbeat.
constexpr int64_t kMarginMax = 64;
constexpr int64_t kRoundMax = INT64_MAX / 2;

}  // namespace

bool CoordinatedReads::uneven() const {
  const auto is_uncounted = [&](const TaskGroup& group) {
    return group.closed() && group.partial() && !RemovedByAll(group);
  };
  return !record_.leads().empty() || !settling_.empty() ||
         std::ranges::any_of(record_.groups(), is_uncounted);
}

bool CoordinatedReads::RemovedByAll(const TaskGroup& group) const {
  return group.closed() && std::cmp_greater_equal(group.removed_in().size(), consumers_);
}

gateway::RoundSkip CoordinatedReads::OnProposal(TaskGroup& group,
                                                const gateway::RoundSkip& proposal) {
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
    NormalizeLeads();
    last_skipped_ = std::max(last_skipped_, skip.round());
    settling_.insert(record_.clients().begin(), record_.clients().end());
  } else if (!skip.all()) {
    return skip;
  }
  if (skips.size() == kSpreadMax) skips.erase(skips.begin());
  *skips.Add() = skip;
  return skip;
}

void CoordinatedReads::CountLeads(const TaskGroup& group) {
  int64_t first = INT64_MAX;
  for (const auto& [consumer, round] : group.removed_in()) first = std::min(first, round);
  record_.mutable_leads()->Resize(static_cast<int>(consumers_), 0);
  for (const auto& [consumer, round] : group.removed_in()) {
    uint32_t& lead = record_.mutable_leads()->at(static_cast<int>(consumer));
    lead += static_cast<uint32_t>(std::min<int64_t>(round - first, kSpreadMax));
    // A skip lowered the lead when it was proposed. Undo that for skips that never arrived.
    for (const gateway::RoundSkip& skip : group.skips()) {
      const bool named = skip.all() || std::ranges::binary_search(skip.consumers(), consumer);
      if (named && skip.round() >= round) ++lead;
    }
  }
  NormalizeLeads();
}

// New groups go to the end of the list, so all consumers see the same order. With no open group,
// consumers are blocked too, or each would count through empty rounds at its own rate.
void CoordinatedReads::OnHeartbeat(const stock_data::HeartbeatRequest& request,
                                   stock_data::HeartbeatResponse& response) {
  if (request.round() > last_skipped_) settling_.erase(request.client());
  auto& groups = *record_.mutable_groups();
  const bool has_new = !std::ranges::all_of(groups, &TaskGroup::has_first_round);
  if (!has_new && !std::ranges::all_of(groups, &TaskGroup::closed)) return barrier_.reset();
  if (record_.listed() && (!AllBlocked(request) || !has_new)) {
    return response.set_block_round(record_.block_round());
  }
  for (TaskGroup& group : groups) {
    if (!group.has_first_round()) group.set_first_round(record_.block_round());
  }
  DropRemoved();
  barrier_.reset();
  dirty_ |= has_new;
}

// A consumer says in its next heartbeat whether it blocked in time. If not, the round is raised.
// That is safe, because the others stay blocked as long as they are asked to block at any round.
bool CoordinatedReads::AllBlocked(const stock_data::HeartbeatRequest& request) {
  if (!barrier_) barrier_ = Barrier();
  const auto [client, is_new] = barrier_->blocked.try_emplace(request.client());
  client->second = request.has_blocked_round() && request.blocked_round() <= record_.block_round();
  if (!client->second) {
    if (!is_new) barrier_->margin = std::min(2 * barrier_->margin, kMarginMax);
    const int64_t round = std::min(request.round(), kRoundMax) + barrier_->margin;
    dirty_ |= round > record_.block_round();
    record_.set_block_round(std::max(round, record_.block_round()));
  }
  const auto is_blocked = [](const auto& entry) { return entry.second; };
  return std::ranges::count_if(barrier_->blocked, is_blocked) >= consumers_;
}

// The dispatcher decides which workers are lost, so consumers need not agree on a removal.
bool CoordinatedReads::OnRemoval(TaskGroup& group, const stock_data::RemovalRequest& request,
                                 const Redeliver& redeliver) {
  if (!group.closed() || request.consumer() < 0 || request.consumer() >= consumers_ ||
      request.round() < 0) {
    return false;
  }
  if (RemovedByAll(group)) return true;
  (*group.mutable_removed_in())[request.consumer()] = request.round();
  dirty_ = true;
  if (!RemovedByAll(group)) return true;
  CountLeads(group);
  for (const auto& [key, delivery] : group.deliveries()) {
    // A consumer that removes a task in round 7 has received its rounds up to 6.
    const int64_t round = delivery.round();
    const auto lacks_it = [&](const auto& removal) { return removal.second <= round; };
    const auto skipped_it = [&](const gateway::RoundSkip& skip) { return skip.round() == round; };
    if (std::ranges::any_of(group.removed_in(), lacks_it) ||
        std::ranges::any_of(group.skips(), skipped_it)) {
      redeliver(delivery);
    }
  }
  group.clear_deliveries();
  DropRemoved();
  return true;
}

// The last task stays listed until there is another. A client sizes its buffer by its task list,
// and a coordinated one may never grow that buffer again, so an empty list would stop it for good.
void CoordinatedReads::DropRemoved() {
  auto& groups = *record_.mutable_groups();
  auto listed = std::ranges::count_if(groups, &TaskGroup::has_first_round);
  const auto may_go = [&](const TaskGroup& group) { return RemovedByAll(group) && --listed > 0; };
  groups.erase(std::remove_if(groups.begin(), groups.end(), may_go), groups.end());
}

void CoordinatedReads::Forget(int64_t client) {
  if (barrier_) barrier_->blocked.erase(client);
  settling_.erase(client);
}

void CoordinatedReads::NormalizeLeads() {
  const auto [least, most] = std::ranges::minmax(record_.leads());
  for (uint32_t& lead : *record_.mutable_leads()) lead -= least;
  if (least == most) record_.clear_leads();
}

}  // namespace headrace::compat::tf_data
