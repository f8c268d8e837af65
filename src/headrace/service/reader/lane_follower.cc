#include "headrace/service/reader/lane_follower.h"

#include <algorithm>

namespace headrace::service {
namespace {

void AddNumbers(google::protobuf::RepeatedField<uint64_t>& list,
                std::initializer_list<uint64_t> numbers) {
  list.Add(numbers.begin(), numbers.end());
}

Status MalformedReport() { return Error(StatusCode::kInternal, "a worker's report is malformed"); }

}  // namespace

void FollowRequests::MoveTo(Requests& requests) {
  for (auto& [worker, follow] : std::exchange(follows_, {})) {
    *requests.emplace_back(worker, v1::Header()).second.mutable_follow() = std::move(follow);
  }
}

std::string LaneFollower::Name(uint64_t index) const {
  if (splits_.firsts().empty()) return absl::StrCat("batch ", index, " of lane ", ref_.lane());
  return absl::StrCat("batch ", index, " of the lane that began with split ", splits_.firsts(0));
}

bool LaneFollower::Awaits(BatchQueue& queue) {
  std::erase_if(tickets_, [&](uint64_t ticket) { return !queue.Awaits(ticket); });
  return !tickets_.empty();
}

void LaneFollower::Discard(uint64_t index) {
  if (discarded_.empty() || discarded_.back().second != index)
    discarded_.emplace_back(index, index);
  ++discarded_.back().second;
}

uint64_t LaneFollower::Update(WorkerId target, Bounds bounds, BatchQueue& queue,
                              FollowRequests& follows) {
  const uint64_t start = Awaits(queue) ? queue.Find(tickets_[0])->index : bounds.floor;
  if (start >= suspect_below_) crashes_ = 0;
  const bool is_unasked =
      current_.worker == WorkerId::kNone && bounds.through <= start && tickets_.empty();
  if (is_unasked || (end_ && start >= log_.known())) {
    Leave(follows);
    return start;
  }
  const uint64_t most = end_ ? log_.known() : UINT64_MAX;
  for (uint64_t* bound : {&bounds.need, &bounds.due, &bounds.through})
    *bound = std::min(*bound, most);

  if (next_.worker != target) Stop(next_, follows);
  if (next_.worker == WorkerId::kNone) next_reported_ = 0;
  if (target != WorkerId::kNone && target != current_.worker) {
    if (current_.worker == WorkerId::kNone || next_reported_ > start) {
      Stop(current_, follows);
      current_ = std::exchange(next_, {});
    } else {
      const Bounds warming{start, start + 1, start + 1, bounds.through, /*eager=*/true};
      Tell(next_, target, start, warming, follows);
    }
  }

  const WorkerId worker = current_.worker == WorkerId::kNone ? target : current_.worker;
  if (worker == WorkerId::kNone) return start;
  Tell(current_, worker, start, bounds, follows);
  for (uint64_t ticket : tickets_) {
    PendingBatch& pending = *queue.Find(ticket);
    if (std::exchange(pending.worker, worker) == worker) continue;
    AddNumbers(*follows.To(worker).mutable_wanted(), {id_, pending.index, ticket});
  }
  for (const auto& [first, end] : discarded_) {
    AddNumbers(*follows.To(worker).mutable_discarded(), {id_, first, end});
  }
  discarded_.clear();
  return start;
}

void LaneFollower::Tell(Following& following, WorkerId worker, uint64_t start, const Bounds& bounds,
                        FollowRequests& follows) {
  const Following now{worker, bounds, splits_.firsts_size(), splits_.closed(),
                      crashes_ >= kCrashesBeforeTrace};
  const Following before = std::exchange(following, now);
  const bool is_new = before.worker != worker;
  if (is_new || before.bounds != bounds) {
    AddNumbers(*follows.To(worker).mutable_bounds(),
               {id_, bounds.floor, bounds.need, bounds.due, bounds.through});
  }
  if (!is_new && before.bounds.eager == bounds.eager && before.ranges == now.ranges &&
      before.closed == now.closed && before.traced == now.traced) {
    return;
  }
  v1::Follow::Settings& settings = *follows.To(worker).add_settings();
  settings.set_id(id_);
  *settings.mutable_lane() = ref_;
  if (is_new) {
    settings.set_start(start);
    settings.set_position(std::string(log_.PackedBefore(start)));
  }
  settings.set_trace(now.traced);
  settings.set_eager(bounds.eager);
  settings.set_ranges_before(before.ranges);
  for (int i = before.ranges; i < now.ranges; ++i) {
    settings.mutable_splits()->add_firsts(splits_.firsts(i));
    settings.mutable_splits()->add_counts(splits_.counts(i));
  }
  if (now.closed) settings.mutable_splits()->set_closed(true);
}

void LaneFollower::Stop(Following& following, FollowRequests& follows) const {
  if (following.worker == WorkerId::kNone) return;
  follows.To(std::exchange(following, {}).worker).add_dropped(id_);
}

void LaneFollower::Leave(FollowRequests& follows) {
  Stop(current_, follows);
  Stop(next_, follows);
}

Status LaneFollower::OnReport(WorkerId worker, const v1::LaneReport& report,
                              const std::function<LaneFollower*(uint64_t)>& find) {
  if (report.lanes_size() % 3 != 0) return MalformedReport();
  std::string_view records = report.records();
  for (int i = 0; i < report.lanes_size(); i += 3) {
    const uint64_t size = report.lanes(i + 2);
    if (size > records.size()) return MalformedReport();
    if (LaneFollower* follower = find(report.lanes(i)); follower && follower->IsAt(worker)) {
      HR_RETURN_IF_ERROR(follower->OnRecords(worker, report.lanes(i + 1), records.substr(0, size)));
    }
    records.remove_prefix(size);
  }
  for (const v1::LaneReport::End& end : report.ends()) {
    if (LaneFollower* follower = find(end.id()); follower && follower->IsAt(worker)) {
      HR_RETURN_IF_ERROR(follower->OnEnd(worker, end));
    }
  }
  return {};
}

// A report may answer an earlier subscription at the same worker. The reader may have missed the
// one before it, which leaves a gap.
Status LaneFollower::OnRecords(WorkerId worker, uint64_t first, std::string_view records) {
  if (first > log_.known()) return {};
  uint64_t index = first;
  for (; index < log_.known() && !records.empty(); ++index) {
    const std::string_view record = LaneLog::TakeRecord(records);
    if (record.empty()) return MalformedReport();
    if (index + 1 >= log_.base() && log_.PackedBefore(index + 1) != BatchRecord(record).position) {
      return ReplayDiffers(ref_.lane(), index);
    }
  }
  if (!records.empty()) {
    if (end_) return end_->ok() ? ReplayDiffers(ref_.lane(), index) : Status();
    if (!log_.Append(records)) return MalformedReport();
    index = log_.known();
  }
  if (worker == next_.worker) next_reported_ = index;
  return {};
}

Status LaneFollower::OnEnd(WorkerId worker, const v1::LaneReport::End& end) {
  if (end.index() > log_.known()) return {};
  if (worker == next_.worker) next_reported_ = UINT64_MAX;
  if (end.index() < log_.known() && !end.has_fault())
    return ReplayDiffers(ref_.lane(), end.index());
  if (!end_) end_ = FromFault(end.fault());
  return {};
}

int LaneFollower::OnWorkerLost(const WorkerLoss& loss, BatchQueue& queue) {
  if (next_.worker == loss.worker) next_ = {};
  if (current_.worker != loss.worker) return 0;
  const uint64_t through = std::exchange(current_, {}).bounds.through;
  const bool was_computing = Awaits(queue) || (through > log_.known() && !end_);
  if (!loss.crashed || !was_computing) return 0;
  if (crashes_++ == 0) suspect_below_ = through;
  const bool traced = loss.trace.has_lane() && KeyOf(loss.trace.lane()) == KeyOf(ref_);
  const Status error = CrashError(Name(log_.known()), crashes_, loss, traced);
  if (!error.ok() && !end_) {
    end_ = error;
  } else if (!error.ok()) {
    for (uint64_t ticket : tickets_) queue.Find(ticket)->result = error;
  }
  return crashes_;
}

}  // namespace headrace::service
