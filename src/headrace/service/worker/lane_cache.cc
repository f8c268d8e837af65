#include "headrace/service/worker/lane_cache.h"

#include <algorithm>

namespace headrace::service {

void AddBatch(Packet& packet, uint64_t ticket, const LaneResult::Batch& batch) {
  v1::Batches& reply = *packet.header.mutable_batches();
  AddFlaws(reply, packet.elements.size(), batch.output.flaws);
  packet.elements.push_back(batch.output.value);
  reply.add_tickets(ticket);
  reply.add_valid_rows(batch.output.valid_rows);
  reply.set_compute_ns(reply.compute_ns() + batch.compute_ns);
}

Status LaneCache::Follow(LinkId link, const v1::Open& reader, const v1::Follow& follow) {
  auto [entry, is_new] = followers_.try_emplace(link);
  Follower& follower = entry->second;
  if (is_new) {
    follower.base = follow.start();
    follower.positions.push_back(ToPosition(follow.position()));
    ranks_seen_.insert(reader.rank());
    ranks_ = std::max(ranks_, reader.ranks());
  }
  if (!reader.peer_key().empty()) ranks_ = reader.ranks();  // See WorkerService::CountRanks.
  follower.floor = follow.floor();
  follower.traces = follow.trace();
  follower.need = std::max(follower.need, follow.need());
  const v1::Wanted& wanted = follow.wanted();
  if (wanted.indices_size() != wanted.tickets_size()) return InvalidArgument("a ticket is missing");
  for (int i = 0; i < wanted.indices_size(); ++i) {
    if (wanted.indices(i) < follower.base) return InvalidArgument("a batch is below the floor");
    follower.wanted[wanted.indices(i)] = wanted.tickets(i);
    follower.need = std::max(follower.need, wanted.indices(i) + 1);
  }
  follower.through = std::max(follower.need, follow.through());
  return {};
}

std::vector<LinkId> LaneCache::Followers(bool tracing_only) const {
  std::vector<LinkId> links;
  for (const auto& [link, follower] : followers_) {
    if (follower.traces || !tracing_only) links.push_back(link);
  }
  return links;
}

void LaneCache::Add(LaneResult result) {
  ++turns_;
  for (auto& [link, follower] : followers_) {
    if (follower.reported() == result.first || follower.wanted.contains(result.first)) {
      follower.last_turn = turns_;
    }
  }
  uint64_t index = result.first;
  for (LaneResult::Batch& batch : result.batches) {
    const size_t bytes = batch.output.value.ByteSize();
    if (batches_.try_emplace(index++, std::move(batch)).second) budget_.used += bytes;
  }
  if (result.end && (!end_ || index < end_->index)) end_ = End{index, *result.end};
}

std::optional<LaneWork> LaneCache::Serve(Effects& effects) {
  uint64_t low = UINT64_MAX;
  for (auto& [link, follower] : followers_) {
    Report(link, follower, effects);
    Deliver(link, follower, effects);
    for (; follower.base < std::min(follower.low(), follower.reported()); ++follower.base) {
      follower.positions.pop_front();
    }
    low = std::min(low, follower.base);
  }
  if (ranks_seen_.size() >= ranks_) EvictBelow(low, /*only_for_room=*/false);

  std::optional<LaneWork> next;
  std::pair<uint64_t, uint64_t> best = {UINT64_MAX, UINT64_MAX};
  for (const auto& [link, follower] : followers_) {
    std::optional<LaneWork> work = WorkFor(follower);
    if (!work || std::pair(follower.last_turn, work->first) >= best) continue;
    best = {follower.last_turn, work->first};
    next = std::move(work);
  }
  return next;
}

void LaneCache::Report(LinkId link, Follower& follower, Effects& effects) {
  if (follower.told_end) return;
  v1::Progress progress;
  progress.set_first(follower.reported());
  for (auto batch = batches_.find(follower.reported());
       batch != batches_.end() && batch->first == follower.reported() &&
       batch->first < follower.through;
       ++batch) {
    follower.positions.push_back(batch->second.after);
    SetPosition(*progress.add_positions(), batch->second.after);
    const LaneMarks& marks = batch->second.output.marks;
    v1::Progress::Marks& sent = *progress.add_marks();
    sent.set_period(marks.period);
    sent.mutable_exhausted()->Assign(marks.exhausted.begin(), marks.exhausted.end());
    progress.add_valid_rows(batch->second.output.valid_rows);
    progress.add_bytes(batch->second.output.value.ByteSize());
    progress.set_compute_ns(progress.compute_ns() + batch->second.compute_ns);
  }
  if (end_ && end_->index <= follower.reported()) {
    follower.told_end = true;
    progress.set_ended(true);
    if (!end_->status.ok()) {
      *progress.mutable_fault() = ToFault(end_->status);
    } else if (end_->index < follower.reported()) {
      *progress.mutable_fault() = ToFault(ReplayDiffers(lane_.lane(), end_->index));
    }
  }
  if (progress.positions().empty() && !progress.ended()) return;
  *progress.mutable_lane() = lane_;
  *effects.Send(link).header.mutable_progress() = std::move(progress);
}

void LaneCache::Deliver(LinkId link, Follower& follower, Effects& effects) {
  if (follower.wanted.empty()) return;
  Packet packet;
  v1::Batches& reply = *packet.header.mutable_batches();
  std::vector<uint64_t> failed;
  std::erase_if(follower.wanted, [&](const auto& want) {
    const auto [index, ticket] = want;
    const auto cached = batches_.find(index);
    const bool is_cached = cached != batches_.end() && index < follower.reported();
    if (is_cached && cached->second.after == follower.Before(index + 1)) {
      AddBatch(packet, ticket, cached->second);
      return true;
    }
    if (!is_cached && !(end_ && index >= end_->index)) return false;
    if (failed.empty()) {
      const bool differs = is_cached || end_->status.ok();
      *reply.mutable_fault() = ToFault(differs ? ReplayDiffers(lane_.lane(), index) : end_->status);
    }
    failed.push_back(ticket);
    return true;
  });
  reply.mutable_tickets()->Add(failed.begin(), failed.end());
  if (!reply.tickets().empty()) effects.Send(link) = std::move(packet);
}

std::optional<LaneWork> LaneCache::WorkFor(const Follower& follower) {
  LaneWork work{.first = follower.reported()};
  const bool evicted = !follower.wanted.empty() && follower.wanted.begin()->first < work.first;
  if (!evicted && (follower.told_end || work.first >= follower.through)) return std::nullopt;
  EvictBelow(follower.base, /*only_for_room=*/true);
  if (evicted) {
    work.first = follower.wanted.begin()->first;
  } else {
    const uint64_t goal = budget_.HasRoom() ? follower.through : follower.need;
    if (goal <= work.first) return std::nullopt;
    work.count_max = goal - work.first;
    work.bytes_max = budget_.limit - std::min(budget_.used, budget_.limit);
  }
  work.position = follower.Before(work.first);
  return work;
}

void LaneCache::EvictBelow(uint64_t index, bool only_for_room) {
  while (!batches_.empty() && batches_.begin()->first < index &&
         !(only_for_room && budget_.HasRoom())) {
    budget_.used -= batches_.begin()->second.output.value.ByteSize();
    batches_.erase(batches_.begin());
  }
}

}  // namespace headrace::service
