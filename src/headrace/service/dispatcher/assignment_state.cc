#include "headrace/service/dispatcher/assignment_state.h"

#include <algorithm>
#include <utility>

namespace headrace::service {
namespace {

// A job remembers this many epochs.
constexpr size_t kEpochsMax = 4096;

}  // namespace

const AssignmentState::Job* AssignmentState::Find(const std::string& key) const {
  const auto found = jobs_.find(key);
  return found == jobs_.end() ? nullptr : &found->second;
}

UnassignedSplits& AssignmentState::UnassignedIn(Job& job, uint64_t epoch) {
  if (job.epochs.size() >= kEpochsMax && !job.epochs.contains(epoch)) {
    job.first_epoch = job.epochs.extract(job.epochs.begin()).key() + 1;
  }
  return job.epochs[epoch];
}

void AssignmentState::ApplyGrant(Consumer& consumer, const v1::DispatcherRecord::Granted& granted) {
  const v1::Grant& grant = consumer.last_grant = granted.grant();
  const auto state_of = [&](uint64_t lane) -> v1::UnfinishedLane& {
    v1::DispatcherRecord::AssignedLane& assigned = consumer.assigned_lanes[lane];
    assigned.set_lane(lane);
    assigned.set_epoch(grant.epoch());
    return *assigned.mutable_state();
  };
  if (grant.has_unfinished()) state_of(AdoptedLaneId(grant)) = grant.unfinished();
  for (int i = 0; i < std::min(grant.ranges_size(), granted.lanes_size()); ++i) {
    const v1::Grant::Range& range = grant.ranges(i);
    if (range.count() == 0) continue;
    v1::UnfinishedLane& state = state_of(granted.lanes(i));
    state.set_copy(range.copy());
    v1::SplitList& splits = *state.mutable_splits();
    const int last = std::min(splits.firsts_size(), splits.counts_size()) - 1;
    if (last >= 0 && splits.firsts(last) + splits.counts(last) == range.first()) {
      splits.set_counts(last, splits.counts(last) + range.count());
    } else {
      splits.add_firsts(range.first());
      splits.add_counts(range.count());
    }
  }
}

void AssignmentState::ApplyAck(Job& job, Consumer& consumer, const v1::Ack& ack) {
  consumer.taken = ack.taken();
  consumer.limit = std::max(ack.taken(), ack.limit());
  for (const v1::Ack::Lane& lane : ack.lanes()) {
    const auto assigned = consumer.assigned_lanes.find(lane.id());
    if (assigned == consumer.assigned_lanes.end()) continue;
    assigned->second.mutable_state()->set_index(lane.index());
    *assigned->second.mutable_state()->mutable_position() = lane.position();
    if (lane.done()) consumer.assigned_lanes.erase(assigned);
  }
  if (ack.releases()) Release(job, consumer);
}

void AssignmentState::Release(Job& job, Consumer& consumer) {
  for (const auto& [lane, assigned] : std::exchange(consumer.assigned_lanes, {})) {
    UnassignedIn(job, assigned.epoch()).Return(assigned.state());
  }
}

Status AssignmentState::Apply(const v1::DispatcherRecord& record) {
  if (record.has_started()) {
    const v1::DispatcherRecord::Started& started = record.started();
    jobs_[record.job()] = {.attempt = started.attempt(),
                           .splits = started.splits(),
                           .world_size = started.world_size(),
                           .code = started.code(),
                           .fenced = {started.fenced().begin(), started.fenced().end()},
                           .ranks_seen = {started.ranks_seen().begin(), started.ranks_seen().end()},
                           .first_epoch = started.first_epoch()};
    return {};
  }
  const auto found = jobs_.find(record.job());
  if (found == jobs_.end()) return DataError("it is about a job that has not started");
  Job& job = found->second;
  const auto known = [&](uint64_t id) { return job.consumers.contains(id); };
  if (record.has_joined()) {
    const v1::DispatcherRecord::Joined& joined = record.joined();
    Consumer& consumer = job.consumers[joined.consumer()] = {.last_grant = joined.last_grant(),
                                                             .taken = joined.counts().taken(),
                                                             .limit = joined.counts().limit(),
                                                             .revocations = joined.revocations()};
    for (const auto& assigned : joined.assigned_lanes())
      consumer.assigned_lanes[assigned.lane()] = assigned;
    if (joined.has_rank()) {
      consumer.rank = joined.rank();
      job.ranks_seen.insert(joined.rank());
    }
  } else if (record.has_granted() && known(record.granted().consumer())) {
    ApplyGrant(job.consumers[record.granted().consumer()], record.granted());
    UnassignedIn(job, record.granted().grant().epoch()).Remove(record.granted().grant());
  } else if (record.has_acked() && known(record.acked().consumer())) {
    ApplyAck(job, job.consumers[record.acked().consumer()], record.acked().ack());
  } else if (record.has_revoked() && known(record.revoked().consumer())) {
    Consumer& consumer = job.consumers[record.revoked().consumer()];
    Release(job, consumer);
    ++consumer.revocations;
  } else if (record.has_left()) {
    if (auto consumer = job.consumers.extract(record.left().consumer())) {
      ApplyAck(job, consumer.mapped(), record.left().leave().ack());
      Release(job, consumer.mapped());
    }
    for (const v1::UnfinishedLane& unfinished : record.left().leave().unfinished_lanes()) {
      UnassignedIn(job, record.left().leave().epoch()).Return(unfinished);
    }
  } else if (record.has_epoch()) {
    UnassignedSplits& unassigned = UnassignedIn(job, record.epoch().granted().epoch());
    unassigned.Remove(record.epoch().granted());
    for (const v1::UnfinishedLane& unfinished : record.epoch().unfinished_lanes())
      unassigned.Return(unfinished);
  } else if (record.has_ended()) {
    jobs_.erase(found);
  } else {
    return DataError("it is of an unknown kind, or about an unknown consumer");
  }
  return {};
}

Records AssignmentState::Snapshot() const {
  Records records;
  for (const auto& [key, job] : jobs_) {
    v1::DispatcherRecord record;
    record.set_job(key);
    v1::DispatcherRecord::Started& started = *record.mutable_started();
    started.set_attempt(job.attempt);
    started.set_splits(job.splits);
    started.set_world_size(job.world_size);
    started.mutable_fenced()->Assign(job.fenced.begin(), job.fenced.end());
    started.mutable_ranks_seen()->Assign(job.ranks_seen.begin(), job.ranks_seen.end());
    started.set_first_epoch(job.first_epoch);
    started.set_code(job.code);
    records.push_back(record.SerializeAsString());
    for (const auto& [id, consumer] : job.consumers) {
      record.clear_kind();
      v1::DispatcherRecord::Joined& joined = *record.mutable_joined();
      joined.set_consumer(id);
      if (consumer.rank) joined.set_rank(*consumer.rank);
      *joined.mutable_last_grant() = consumer.last_grant;
      for (const auto& [lane, assigned] : consumer.assigned_lanes)
        *joined.add_assigned_lanes() = assigned;
      joined.mutable_counts()->set_taken(consumer.taken);
      joined.mutable_counts()->set_limit(consumer.limit);
      joined.set_revocations(consumer.revocations);
      records.push_back(record.SerializeAsString());
    }
    for (const auto& [number, unassigned] : job.epochs) {
      v1::DispatcherRecord::Epoch& epoch = *record.mutable_epoch();
      *epoch.mutable_granted() = unassigned.Granted();
      epoch.mutable_granted()->set_epoch(number);
      epoch.mutable_unfinished_lanes()->Assign(unassigned.unfinished_lanes().begin(),
                                               unassigned.unfinished_lanes().end());
      records.push_back(record.SerializeAsString());
    }
  }
  return records;
}

}  // namespace headrace::service
