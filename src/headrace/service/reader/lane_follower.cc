#include "headrace/service/reader/lane_follower.h"

#include <algorithm>

namespace headrace::service {

Status LaneFollower::Add(const v1::Progress& progress) {
  if (progress.valid_rows_size() != progress.positions_size() ||
      progress.bytes_size() != progress.positions_size()) {
    return Error(StatusCode::kInternal, "a worker's report lacks the sizes of its batches");
  }
  // A report that leaves a gap answers a request from before the schedule restarted.
  if (progress.first() > log_.known()) return {};
  const uint32_t lane = progress.lane().lane();
  uint64_t count = progress.first();
  for (int i = 0; i < progress.positions_size(); ++i) {
    const Position after = ToPosition(progress.positions(i));
    if (++count > log_.known()) {
      if (end_) return end_->ok() ? ReplayDiffers(lane, count - 1) : Status();
      const v1::Progress::Marks& marks =
          i < progress.marks_size() ? progress.marks(i) : v1::Progress::Marks::default_instance();
      log_.Append(progress.valid_rows(i), progress.bytes(i), marks.period(),
                  BatchRecord::Pack({marks.exhausted().begin(), marks.exhausted().end()}),
                  BatchRecord::Pack(after));
    } else if (count >= log_.base() && log_.Before(count) != after) {
      return ReplayDiffers(lane, count - 1);
    }
  }
  if (!progress.ended()) return {};
  if (count < log_.known() && !progress.has_fault()) return ReplayDiffers(lane, count);
  if (!end_) end_ = FromFault(progress.fault());
  return {};
}

std::string LaneFollower::Name(uint64_t index) const {
  if (splits_.firsts().empty()) return absl::StrCat("batch ", index, " of lane ", ref_.lane());
  return absl::StrCat("batch ", index, " of the lane that began with split ", splits_.firsts(0));
}

uint64_t LaneFollower::Update(WorkerId target, Bounds bounds, const Awaited& awaited,
                              Requests& requests) {
  const uint64_t start =
      awaited.tickets.empty() ? bounds.floor : awaited.queue.Find(awaited.tickets[0])->index;
  if (start >= suspect_below_) crashes_ = 0;
  if (end_ && start >= log_.known()) {
    Leave(requests);
    return start;
  }
  const uint64_t most = end_ ? log_.known() : UINT64_MAX;
  bounds.need = std::min(bounds.need, most);
  bounds.through = std::min(bounds.through, most);

  if (next_.worker != target) Stop(next_, requests);
  if (next_.worker == WorkerId::kNone) next_reported_ = 0;
  if (target != WorkerId::kNone && target != current_.worker) {
    if (current_.worker == WorkerId::kNone || next_reported_ > start) {
      Stop(current_, requests);
      current_ = std::exchange(next_, {});
    } else {
      const Bounds warming{start, start + 1, std::max(start + 1, bounds.through)};
      Tell(next_, target, start, warming, {}, requests);
    }
  }

  const WorkerId worker = current_.worker == WorkerId::kNone ? target : current_.worker;
  if (worker == WorkerId::kNone) return start;
  v1::Wanted wanted;
  for (uint64_t ticket : awaited.tickets) {
    PendingBatch& pending = *awaited.queue.Find(ticket);
    if (std::exchange(pending.worker, worker) == worker) continue;
    wanted.add_indices(pending.index);
    wanted.add_tickets(ticket);
  }
  Tell(current_, worker, start, bounds, std::move(wanted), requests);
  return start;
}

void LaneFollower::Tell(Following& following, WorkerId worker, uint64_t start, const Bounds& bounds,
                        v1::Wanted wanted, Requests& requests) {
  const Following now{worker, bounds, splits_.firsts_size(), splits_.closed(),
                      crashes_ >= kCrashesBeforeTrace};
  const Following before = std::exchange(following, now);
  if (before == now && wanted.tickets().empty()) return;
  v1::Follow& follow = *requests.emplace_back(worker, v1::Header()).second.mutable_follow();
  *follow.mutable_lane() = ref_;
  if (before.worker != worker) {
    follow.set_start(start);
    SetPosition(*follow.mutable_position(), log_.Before(start));
  }
  follow.set_floor(bounds.floor);
  follow.set_need(bounds.need);
  follow.set_through(bounds.through);
  *follow.mutable_wanted() = std::move(wanted);
  follow.set_trace(now.traced);
  follow.set_ranges_before(before.ranges);
  for (int i = before.ranges; i < now.ranges; ++i) {
    follow.mutable_splits()->add_firsts(splits_.firsts(i));
    follow.mutable_splits()->add_counts(splits_.counts(i));
  }
  if (now.closed) follow.mutable_splits()->set_closed(true);
}

void LaneFollower::Stop(Following& following, Requests& requests) {
  const WorkerId worker = std::exchange(following, {}).worker;
  if (worker == WorkerId::kNone) return;
  *requests.emplace_back(worker, v1::Header()).second.mutable_unfollow() = ref_;
}

void LaneFollower::Leave(Requests& requests) {
  Stop(current_, requests);
  Stop(next_, requests);
}

Status LaneFollower::OnProgress(WorkerId worker, const v1::Progress& progress) {
  if (!Follows(worker)) return {};
  if (worker == next_.worker) {
    next_reported_ = progress.ended() ? UINT64_MAX : progress.first() + progress.positions_size();
  }
  return Add(progress);
}

int LaneFollower::OnWorkerLost(const WorkerLoss& loss, const Awaited& awaited) {
  if (next_.worker == loss.worker) next_ = {};
  if (current_.worker != loss.worker) return 0;
  const uint64_t through = std::exchange(current_, {}).bounds.through;
  const bool was_computing = (through > log_.known() && !end_) || !awaited.tickets.empty();
  if (!loss.crashed || !was_computing) return 0;
  if (crashes_++ == 0) suspect_below_ = through;
  const bool traced = loss.trace.has_lane() && KeyOf(loss.trace.lane()) == KeyOf(ref_);
  const Status error = CrashError(Name(log_.known()), crashes_, loss, traced);
  if (!error.ok() && !end_) {
    end_ = error;
  } else if (!error.ok()) {
    for (uint64_t ticket : awaited.tickets) awaited.queue.Find(ticket)->result = error;
  }
  return crashes_;
}

AwaitedByLane::AwaitedByLane(BatchQueue& queue, uint64_t epoch) : queue_(queue) {
  uint64_t ticket = queue.first_ticket;
  for (const PendingBatch& pending : queue.entries) {
    if (pending.epoch == epoch && pending.awaited() && !pending.is_fetched)
      tickets_[pending.lane].push_back(ticket);
    ++ticket;
  }
}

LaneFollower::Awaited AwaitedByLane::Of(uint32_t lane) const {
  const auto found = tickets_.find(lane);
  if (found == tickets_.end()) return {queue_, {}};
  return {queue_, found->second};
}

}  // namespace headrace::service
