#include "headrace/service/dispatcher/split_assigner.h"

#include <algorithm>

#include "headrace/pipeline/plan.h"

namespace headrace::service {
namespace {

// A live consumer has reconnected within this time, even after its longest back-off.
constexpr Duration kReconnectTime = std::chrono::seconds(3);
// A claim that awaits the end is answered within this, so its consumer sees the others' progress.
constexpr Duration kEndWaitMax = std::chrono::seconds(1);
constexpr size_t kFencedMax = 4096;
constexpr uint32_t kCopiesMax = 1 << 16;

Status Fenced() {
  return Error(StatusCode::kFailedPrecondition,
               "a newer attempt at this job has started, so this one is fenced. A rank that makes "
               "a second loader counts as one: keep one loader for all epochs, or give each loader "
               "a name= of its own");
}

Status Forgotten() {
  return Error(StatusCode::kFailedPrecondition,
               "it no longer knows what this job's consumers have been given, because it was "
               "restarted without --state-dir or this one was away for longer than --job-timeout; "
               "start the job again");
}

Status OtherCode(bool is_ranked) {
  return InvalidArgument(
      "another loader with this name= splits the same stream, but has other functions or data",
      is_ranked ? "" : ", or its functions refer to other values",
      ". Give different jobs different names",
      is_ranked ? ""
                : ". If these are one job, pass rank= and world_size=, which allow other values");
}

Status CheckClaim(const v1::Claim& claim) {
  const auto fits = [](const v1::Claim::Ask& ask) { return ask.copy() < kCopiesMax; };
  if (claim.asks_size() <= (claim.awaits_end() ? 0 : static_cast<int>(kLanesMax)) &&
      std::ranges::all_of(claim.asks(), fits)) {
    return {};
  }
  return InvalidArgument("a claim is for too many lanes");
}

}  // namespace

Status SplitAssigner::Recover(const Records& records, TimePoint now) {
  for (size_t i = 0; i < records.size(); ++i) {
    v1::DispatcherRecord record;
    const Status status =
        record.ParseFromString(records[i]) ? state_.Apply(record) : DataError("it is malformed");
    if (!status.ok()) return WithContext(status, absl::StrCat("record ", i + 1));
  }
  for (const auto& [key, job] : state_.jobs()) {
    links_[key].last_seen = now;
    for (const auto& [id, consumer] : job.consumers) {
      links_[key].consumers[id] = {.lost_at = now};
    }
  }
  return {};
}

std::vector<std::string> SplitAssigner::DisconnectedJobs() const {
  std::vector<std::string> keys;
  for (const auto& [key, links] : links_) {
    if (!links.connected()) keys.push_back(key);
  }
  return keys;
}

uint64_t SplitAssigner::RepeatedIn(const std::string& key) const {
  return links_.contains(key) ? links_.at(key).repeated : 0;
}

void SplitAssigner::Write(const std::string& key, v1::DispatcherRecord record, Decision& decision) {
  record.set_job(key);
  if (state_.Apply(record).ok()) decision.journal.push_back(record.SerializeAsString());
}

StatusOr<SplitAssigner::JoinAction> SplitAssigner::ChooseJoinAction(const v1::Attach& attach,
                                                                    TimePoint now) const {
  const v1::ConsumerInfo& info = attach.consumer_info();
  const Job* job = state_.Find(attach.group_key());
  if (job && job->consumers.contains(info.consumer())) return JoinAction::kJoin;
  if (job && std::ranges::count(job->fenced, info.consumer()) != 0) return Fenced();
  if (info.rejoins()) return Forgotten();
  if (!job || info.attempt() > job->attempt) return JoinAction::kNewAttempt;

  const bool ranked = attach.world_size() > 1;
  const bool is_current = info.attempt() == job->attempt;
  if (is_current && ranked && job->ranks_seen.contains(attach.rank()))
    return JoinAction::kNewAttempt;
  const JobLinks& links = links_.at(attach.group_key());
  const bool alive = links.connected();
  const bool alike = attach.world_size() == job->world_size && info.splits() == job->splits;
  if (alive && !is_current) return Fenced();
  if (alive && !alike) {
    return InvalidArgument(
        "its other consumers have world_size=", job->world_size,
        " or another lanes=; a new attempt can fence them with attempt=", job->attempt + 1);
  }
  const bool has_its_code = job->code.empty() || job->code == info.code();
  // If all consumers so far have left cleanly, ranks that start late get the rest of the stream.
  if (alive || (job->consumers.empty() && is_current && alike)) {
    if (!has_its_code) return OtherCode(ranked);
    return JoinAction::kJoin;
  }
  if (job->consumers.empty()) return JoinAction::kNewAttempt;
  // All consumers are disconnected: wait to see whether they return, or this is a restarted job.
  return now - links.last_seen < kReconnectTime ? JoinAction::kWait : JoinAction::kNewAttempt;
}

void SplitAssigner::AddConsumer(LinkId link, const v1::Attach& attach, TimePoint now,
                                Decision& decision) {
  const StatusOr<JoinAction> action = ChooseJoinAction(attach, now);
  if (!action.ok()) {
    // After the sync, since a leaving consumer takes any close to mean that its Leave is durable.
    decision.after_sync.close.emplace_back(link, action.status());
  } else if (*action == JoinAction::kWait) {
    waiting_[link] = attach;
  } else {
    if (*action == JoinAction::kNewAttempt) StartAttempt(attach, decision);
    Admit(link, attach, decision);
  }
}

void SplitAssigner::StartAttempt(const v1::Attach& attach, Decision& decision) {
  const std::string& key = attach.group_key();
  std::deque<uint64_t> fenced;
  if (const Job* earlier = state_.Find(key)) {
    fenced = earlier->fenced;
    while (fenced.size() > kFencedMax) fenced.pop_front();
    decision.immediate.log.push_back("a new attempt at shared " + JobLabel(key) + " started");
  }
  for (const auto& [id, connection] : std::exchange(links_[key], {}).consumers) {
    fenced.push_back(id);
    if (by_link_.erase(connection.link) > 0)
      decision.immediate.close.emplace_back(connection.link, Fenced());
  }
  v1::DispatcherRecord record;
  v1::DispatcherRecord::Started& started = *record.mutable_started();
  started.set_attempt(attach.consumer_info().attempt());
  started.set_splits(attach.consumer_info().splits());
  started.set_world_size(attach.world_size());
  started.set_code(attach.consumer_info().code());
  started.mutable_fenced()->Assign(fenced.begin(), fenced.end());
  Write(key, std::move(record), decision);
}

void SplitAssigner::Admit(LinkId link, const v1::Attach& attach, Decision& decision) {
  const std::string& key = attach.group_key();
  const uint64_t id = attach.consumer_info().consumer();
  if (!state_.Find(key)->consumers.contains(id)) {
    v1::DispatcherRecord record;
    record.mutable_joined()->set_consumer(id);
    if (attach.world_size() > 1) record.mutable_joined()->set_rank(attach.rank());
    Write(key, std::move(record), decision);
  }
  const LinkId earlier = std::exchange(links_[key].consumers[id], {.link = link}).link;
  if (by_link_.erase(earlier) > 0) {
    decision.immediate.close.emplace_back(earlier, Unavailable("it connected again"));
  }
  links_[key].end_waits.erase(id);
  by_link_[link] = {key, id};
  decision.after_sync.Send(link).header.mutable_admitted()->set_revocations(
      state_.Find(key)->consumers.at(id).revocations);
}

void SplitAssigner::Claim(LinkId link, const v1::Claim& claim, TimePoint now, Decision& decision) {
  const auto ref = by_link_.find(link);
  const Status status =
      ref == by_link_.end() ? InvalidArgument("only a consumer may claim") : CheckClaim(claim);
  if (!status.ok()) {
    decision.immediate.close.emplace_back(link, status);
    return;
  }
  const auto& [key, id] = ref->second;
  const AssignmentState::Consumer& consumer = state_.Find(key)->consumers.at(id);
  if (claim.serial() <= consumer.last_grant.serial()) {
    *decision.after_sync.Send(link).header.mutable_grant() = consumer.last_grant;
    return;
  }
  const v1::Ack& ack = claim.ack();
  const size_t held = consumer.assigned_lanes.size();
  if (!ack.lanes().empty() || ack.releases() || ack.limit() != consumer.limit ||
      ack.taken() != consumer.taken) {
    v1::DispatcherRecord record;
    record.mutable_acked()->set_consumer(id);
    *record.mutable_acked()->mutable_ack() = ack;
    Write(key, std::move(record), decision);
  }
  const bool has_released = consumer.assigned_lanes.size() < held;
  std::map<uint64_t, EndWait>& end_waits = links_.at(key).end_waits;
  end_waits.erase(id);
  if (claim.awaits_end()) end_waits[id] = {claim, now + kEndWaitMax};
  if (claim.awaits_end() || has_released) AnswerEndWaits(key, now, decision);
  if (!claim.awaits_end()) Grant(key, id, claim, decision);
}

void SplitAssigner::Grant(const std::string& key, uint64_t consumer, const v1::Claim& claim,
                          Decision& decision) {
  const Job& job = *state_.Find(key);
  const auto unassigned = job.epochs.find(claim.epoch());
  const uint64_t splits = claim.epoch() < job.first_epoch ? 0 : job.splits;
  const uint64_t consumers = std::max<uint64_t>(job.consumers.size(), job.world_size);
  const LinkId link = links_.at(key).consumers.at(consumer).link;
  v1::Grant& grant = *decision.after_sync.Send(link).header.mutable_grant();
  grant = unassigned == job.epochs.end() ? UnassignedSplits().Offer(claim, splits, consumers)
                                         : unassigned->second.Offer(claim, splits, consumers);
  const auto is_empty = [](const v1::Grant::Range& range) { return range.count() == 0; };
  if (!grant.has_unfinished() && std::ranges::all_of(grant.ranges(), is_empty)) return;
  v1::DispatcherRecord record;
  v1::DispatcherRecord::Granted& granted = *record.mutable_granted();
  granted.set_consumer(consumer);
  *granted.mutable_grant() = grant;
  for (const v1::Claim::Ask& ask : claim.asks()) granted.add_lanes(ask.lane());
  Write(key, std::move(record), decision);
}

void SplitAssigner::AnswerEndWaits(const std::string& key, TimePoint now, Decision& decision) {
  const Job& job = *state_.Find(key);
  JobLinks& links = links_.at(key);
  std::map<uint64_t, std::optional<uint64_t>> recalled;  // By epoch.
  for (auto entry = links.end_waits.begin(); entry != links.end_waits.end();) {
    const auto& [id, wait] = *entry;
    const uint64_t epoch = wait.claim.epoch();
    if (!recalled.contains(epoch)) recalled[epoch] = Recall(key, epoch, now, decision);
    const std::optional<uint64_t> others_taken = recalled[epoch];
    const auto unassigned = job.epochs.find(epoch);
    const bool has_unfinished =
        unassigned != job.epochs.end() && !unassigned->second.unfinished_lanes().empty();
    if (has_unfinished || !others_taken) {
      Grant(key, id, wait.claim, decision);
      if (has_unfinished) recalled[epoch] = others_taken.value_or(0);
    } else if (now >= wait.answer_at) {
      v1::Grant& grant =
          *decision.after_sync.Send(links.consumers.at(id).link).header.mutable_grant();
      grant.set_serial(wait.claim.serial());
      grant.set_epoch(epoch);
      grant.set_others_taken(*others_taken);
    } else {
      ++entry;
      continue;
    }
    entry = links.end_waits.erase(entry);
  }
}

std::optional<uint64_t> SplitAssigner::Recall(const std::string& key, uint64_t epoch, TimePoint now,
                                              Decision& decision) {
  std::optional<uint64_t> taken;
  for (auto& [id, connection] : links_.at(key).consumers) {
    const AssignmentState::Consumer& consumer = state_.Find(key)->consumers.at(id);
    const auto& lanes = consumer.assigned_lanes;
    if (lanes.empty() || lanes.begin()->second.epoch() != epoch) continue;
    if (connection.link == LinkId::kNone && now - connection.lost_at >= kReconnectTime) {
      Revoke(key, id, decision);
      continue;
    }
    taken = taken.value_or(0) + consumer.taken;
    if (connection.link == LinkId::kNone || now < connection.next_recall) continue;
    connection.next_recall = now + kRecallInterval;
    decision.immediate.Send(connection.link).header.set_recall(epoch);
  }
  return taken;
}

void SplitAssigner::Revoke(const std::string& key, uint64_t consumer, Decision& decision) {
  const AssignmentState::Consumer& gone = state_.Find(key)->consumers.at(consumer);
  if (gone.assigned_lanes.empty()) return;
  v1::Absence absence;
  if (gone.rank) absence.set_rank(*gone.rank);
  absence.set_repeated(gone.limit - gone.taken);
  JobLinks& links = links_.at(key);
  links.repeated += absence.repeated();
  repeated_ += absence.repeated();
  for (const auto& [id, other] : links.consumers) {
    if (other.link == LinkId::kNone) continue;
    *decision.after_sync.Send(other.link).header.mutable_absence() = absence;
  }
  decision.after_sync.log.push_back("shared " + JobLabel(key) + ": " + DescribeTakeover(absence));
  v1::DispatcherRecord record;
  record.mutable_revoked()->set_consumer(consumer);
  Write(key, std::move(record), decision);
}

void SplitAssigner::Leave(LinkId link, const v1::Leave& leave, TimePoint now, Decision& decision) {
  const auto ref = by_link_.extract(link);
  if (!ref) return;
  const auto& [key, id] = ref.mapped();
  links_.at(key).last_seen = now;
  RemoveConsumer(key, id, leave, decision);
  const Job& job = *state_.Find(key);
  const bool expects_more = job.world_size > 1 && job.ranks_seen.size() < job.world_size;
  if (job.consumers.empty() && !expects_more) End(key, decision);
}

void SplitAssigner::RemoveConsumer(const std::string& key, uint64_t consumer,
                                   const v1::Leave& leave, Decision& decision) {
  links_.at(key).consumers.erase(consumer);
  links_.at(key).end_waits.erase(consumer);
  v1::DispatcherRecord record;
  record.mutable_left()->set_consumer(consumer);
  *record.mutable_left()->mutable_leave() = leave;
  Write(key, std::move(record), decision);
}

void SplitAssigner::End(const std::string& key, Decision& decision) {
  v1::DispatcherRecord record;
  record.mutable_ended();
  Write(key, std::move(record), decision);
  links_.erase(key);
}

void SplitAssigner::OnClosed(LinkId link, TimePoint now) {
  waiting_.erase(link);
  const auto ref = by_link_.extract(link);
  if (!ref) return;
  JobLinks& links = links_.at(ref.mapped().job);
  links.last_seen = now;
  links.consumers[ref.mapped().consumer] = {.lost_at = now};
  links.end_waits.erase(ref.mapped().consumer);
}

void SplitAssigner::OnTick(TimePoint now, Decision& decision) {
  for (const auto& [link, attach] : std::exchange(waiting_, {}))
    AddConsumer(link, attach, now, decision);

  std::vector<std::string> abandoned;
  for (auto& [key, links] : links_) {
    std::vector<uint64_t> expired;
    for (const auto& [id, connection] : links.consumers) {
      const bool is_away = connection.link == LinkId::kNone;
      if (is_away && now - connection.lost_at >= job_timeout_) expired.push_back(id);
    }
    for (uint64_t id : expired) {
      Revoke(key, id, decision);
      RemoveConsumer(key, id, {}, decision);
    }
    AnswerEndWaits(key, now, decision);
    if (links.consumers.empty() && (!expired.empty() || now - links.last_seen >= job_timeout_)) {
      abandoned.push_back(key);
    }
  }
  for (const std::string& key : abandoned) {
    End(key, decision);
    decision.after_sync.log.push_back("collected shared " + JobLabel(key) +
                                      ", which was abandoned");
  }
}

}  // namespace headrace::service
