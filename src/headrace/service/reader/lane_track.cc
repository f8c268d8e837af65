#include "headrace/service/reader/lane_track.h"

#include <algorithm>

namespace headrace::service {

std::string LaneTrack::Name(uint64_t index) const {
  if (pieces_.firsts().empty()) return absl::StrCat("batch ", index, " of lane ", ref_.lane());
  return absl::StrCat("batch ", index, " of the lane that began with piece ", pieces_.firsts(0));
}

uint64_t LaneTrack::Steer(WorkerId target, Interest interest, const Awaited& awaited,
                          Requests& requests) {
  const uint64_t start =
      awaited.tickets.empty() ? interest.floor : awaited.slots.Find(awaited.tickets[0])->index;
  if (start >= suspect_below_) crashes_ = 0;
  if (log_.end() && start >= log_.known()) {
    Leave(requests);
    return start;
  }
  const uint64_t most = log_.end() ? log_.known() : UINT64_MAX;
  interest.need = std::min(interest.need, most);
  interest.through = std::min(interest.through, most);

  if (next_.worker != target) Stop(next_, requests);
  if (next_.worker == WorkerId::kNone) next_reported_ = 0;
  if (target != WorkerId::kNone && target != current_.worker) {
    if (current_.worker == WorkerId::kNone || next_reported_ > start) {
      Stop(current_, requests);
      current_ = std::exchange(next_, {});
    } else {
      const Interest warming{start, start + 1, std::max(start + 1, interest.through)};
      Tell(next_, target, start, warming, {}, requests);
    }
  }

  const WorkerId worker = current_.worker == WorkerId::kNone ? target : current_.worker;
  if (worker == WorkerId::kNone) return start;
  v1::Wanted wanted;
  for (uint64_t ticket : awaited.tickets) {
    Slot& slot = *awaited.slots.Find(ticket);
    if (std::exchange(slot.worker, worker) == worker) continue;
    wanted.add_indices(slot.index);
    wanted.add_tickets(ticket);
  }
  Tell(current_, worker, start, interest, std::move(wanted), requests);
  return start;
}

void LaneTrack::Tell(Following& following, WorkerId worker, uint64_t start,
                     const Interest& interest, v1::Wanted wanted, Requests& requests) {
  const Following now{worker, interest, pieces_.firsts_size(), pieces_.closed(),
                      crashes_ >= kCrashesBeforeTrace};
  const Following before = std::exchange(following, now);
  if (before == now && wanted.tickets().empty()) return;
  v1::Follow& follow = *requests.emplace_back(worker, v1::Header()).second.mutable_follow();
  *follow.mutable_lane() = ref_;
  if (before.worker != worker) {
    follow.set_start(start);
    SetPosition(*follow.mutable_position(), log_.Before(start));
  }
  follow.set_floor(interest.floor);
  follow.set_need(interest.need);
  follow.set_through(interest.through);
  *follow.mutable_wanted() = std::move(wanted);
  follow.set_trace(now.traced);
  follow.set_ranges_before(before.ranges);
  for (int i = before.ranges; i < now.ranges; ++i) {
    follow.mutable_pieces()->add_firsts(pieces_.firsts(i));
    follow.mutable_pieces()->add_counts(pieces_.counts(i));
  }
  if (now.closed) follow.mutable_pieces()->set_closed(true);
}

void LaneTrack::Stop(Following& following, Requests& requests) {
  const WorkerId worker = std::exchange(following, {}).worker;
  if (worker == WorkerId::kNone) return;
  *requests.emplace_back(worker, v1::Header()).second.mutable_unfollow() = ref_;
}

void LaneTrack::Leave(Requests& requests) {
  Stop(current_, requests);
  Stop(next_, requests);
}

Status LaneTrack::OnProgress(WorkerId worker, const v1::Progress& progress) {
  if (!Follows(worker)) return {};
  if (worker == next_.worker) {
    next_reported_ = progress.ended() ? UINT64_MAX : progress.first() + progress.positions_size();
  }
  return log_.Add(progress);
}

int LaneTrack::OnWorkerLost(const Loss& loss, const Awaited& awaited) {
  if (next_.worker == loss.worker) next_ = {};
  if (current_.worker != loss.worker) return 0;
  const uint64_t through = std::exchange(current_, {}).interest.through;
  const bool was_computing = (through > log_.known() && !log_.end()) || !awaited.tickets.empty();
  if (!loss.crashed || !was_computing) return 0;
  if (crashes_++ == 0) suspect_below_ = through;
  const bool traced = loss.trace.has_lane() && KeyOf(loss.trace.lane()) == KeyOf(ref_);
  const Status verdict = Verdict(Name(log_.known()), crashes_, loss, traced);
  if (!verdict.ok() && !log_.end()) {
    log_.End(verdict);
  } else if (!verdict.ok()) {
    for (uint64_t ticket : awaited.tickets) awaited.slots.Find(ticket)->result = verdict;
  }
  return crashes_;
}

AwaitedByLane::AwaitedByLane(Slots& slots, uint64_t epoch) : slots_(slots) {
  uint64_t ticket = slots.first_ticket;
  for (const Slot& slot : slots.queue) {
    if (slot.epoch == epoch && slot.awaited() && !slot.is_fetched)
      tickets_[slot.lane].push_back(ticket);
    ++ticket;
  }
}

LaneTrack::Awaited AwaitedByLane::Of(uint32_t lane) const {
  const auto found = tickets_.find(lane);
  if (found == tickets_.end()) return {slots_, {}};
  return {slots_, found->second};
}

}  // namespace headrace::service
