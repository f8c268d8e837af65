#include "headrace/service/dispatcher/ledger.h"

#include <algorithm>

#include "headrace/pipeline/plan.h"

namespace headrace::service {
namespace {

// Consumers that are alive have dialled again by then, even after their longest back-off.
constexpr Duration kReturnTime = std::chrono::seconds(3);
// A sweep is answered by then at the latest, so that its consumer sees whether the others get on.
constexpr Duration kSweepTimeMax = std::chrono::seconds(1);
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
  if (claim.asks_size() <= (claim.sweeps() ? 0 : static_cast<int>(kLanesMax)) &&
      std::ranges::all_of(claim.asks(), fits)) {
    return {};
  }
  return InvalidArgument("a claim is for too many lanes");
}

}  // namespace

Status Ledger::Recover(const Records& records, TimePoint now) {
  for (size_t i = 0; i < records.size(); ++i) {
    v1::LedgerRecord record;
    const Status status =
        record.ParseFromString(records[i]) ? state_.Apply(record) : DataError("it is malformed");
    if (!status.ok()) return WithContext(status, absl::StrCat("record ", i + 1));
  }
  for (const auto& [key, job] : state_.jobs()) {
    attendance_[key].last_seen = now;
    for (const auto& [id, consumer] : job.consumers) {
      attendance_[key].consumers[id] = {.lost_at = now};
    }
  }
  return {};
}

std::vector<std::string> Ledger::Unattended() const {
  const auto is_linked = [](const auto& entry) { return entry.second.link != LinkId::kNone; };
  std::vector<std::string> keys;
  for (const auto& [key, attendance] : attendance_) {
    if (std::ranges::none_of(attendance.consumers, is_linked)) keys.push_back(key);
  }
  return keys;
}

uint64_t Ledger::RepeatedIn(const std::string& key) const {
  return attendance_.contains(key) ? attendance_.at(key).repeated : 0;
}

void Ledger::Write(const std::string& key, v1::LedgerRecord record, Decision& decision) {
  record.set_job(key);
  if (state_.Apply(record).ok()) decision.journal.push_back(record.SerializeAsString());
}

StatusOr<Ledger::Verdict> Ledger::Judge(const v1::Attach& attach, TimePoint now) const {
  const v1::Enrolment& enrolment = attach.enrolment();
  const Job* job = state_.Find(attach.group_key());
  if (job && job->consumers.contains(enrolment.consumer())) return Verdict::kJoin;
  if (job && std::ranges::count(job->fenced, enrolment.consumer()) != 0) return Fenced();
  if (enrolment.again()) return Forgotten();
  if (!job || enrolment.attempt() > job->attempt) return Verdict::kStartAfresh;

  const bool ranked = attach.world_size() > 1;
  const bool is_current = enrolment.attempt() == job->attempt;
  if (is_current && ranked && job->ranks_seen.contains(attach.rank())) return Verdict::kStartAfresh;
  const Attendance& attendance = attendance_.at(attach.group_key());
  const auto is_linked = [](const auto& entry) { return entry.second.link != LinkId::kNone; };
  const bool alive = std::ranges::any_of(attendance.consumers, is_linked);
  const bool alike = attach.world_size() == job->world_size && enrolment.pieces() == job->pieces;
  if (alive && !is_current) return Fenced();
  if (alive && !alike) {
    return InvalidArgument(
        "its other consumers have world_size=", job->world_size,
        " or another lanes=; a new attempt can fence them with attempt=", job->attempt + 1);
  }
  const bool has_its_code = job->code.empty() || job->code == enrolment.code();
  if (alive) return has_its_code ? StatusOr<Verdict>(Verdict::kJoin) : OtherCode(ranked);
  // Ranks that have left in good order leave the rest of the stream to those still to come.
  if (job->consumers.empty()) {
    if (!is_current || !alike) return Verdict::kStartAfresh;
    return has_its_code ? StatusOr<Verdict>(Verdict::kJoin) : OtherCode(ranked);
  }
  return now - attendance.last_seen < kReturnTime ? Verdict::kWait : Verdict::kStartAfresh;
}

void Ledger::Enrol(LinkId link, const v1::Attach& attach, TimePoint now, Decision& decision) {
  const StatusOr<Verdict> verdict = Judge(attach, now);
  if (!verdict.ok()) {
    // One that is leaving takes this to mean that what it has handed back is safe.
    decision.after_sync.close.emplace_back(link, verdict.status());
  } else if (*verdict == Verdict::kWait) {
    waiting_[link] = attach;
  } else {
    if (*verdict == Verdict::kStartAfresh) StartAfresh(attach, decision);
    Admit(link, attach, decision);
  }
}

void Ledger::StartAfresh(const v1::Attach& attach, Decision& decision) {
  const std::string& key = attach.group_key();
  std::deque<uint64_t> fenced;
  if (const Job* earlier = state_.Find(key)) {
    fenced = earlier->fenced;
    while (fenced.size() > kFencedMax) fenced.pop_front();
    decision.at_once.log.push_back("a new attempt at shared " + JobLabel(key) + " started");
  }
  for (const auto& [id, presence] : std::exchange(attendance_[key], {}).consumers) {
    fenced.push_back(id);
    if (seats_.erase(presence.link) > 0)
      decision.at_once.close.emplace_back(presence.link, Fenced());
  }
  v1::LedgerRecord record;
  v1::LedgerRecord::Started& started = *record.mutable_started();
  started.set_attempt(attach.enrolment().attempt());
  started.set_pieces(attach.enrolment().pieces());
  started.set_world_size(attach.world_size());
  started.set_code(attach.enrolment().code());
  started.mutable_fenced()->Assign(fenced.begin(), fenced.end());
  Write(key, std::move(record), decision);
}

void Ledger::Admit(LinkId link, const v1::Attach& attach, Decision& decision) {
  const std::string& key = attach.group_key();
  const uint64_t id = attach.enrolment().consumer();
  if (!state_.Find(key)->consumers.contains(id)) {
    v1::LedgerRecord record;
    record.mutable_joined()->set_consumer(id);
    if (attach.world_size() > 1) record.mutable_joined()->set_rank(attach.rank());
    Write(key, std::move(record), decision);
  }
  const LinkId earlier = std::exchange(attendance_[key].consumers[id], {.link = link}).link;
  if (seats_.erase(earlier) > 0) {
    decision.at_once.close.emplace_back(earlier, Unavailable("it connected again"));
  }
  attendance_[key].sweeps.erase(id);
  seats_[link] = {key, id};
  decision.after_sync.Send(link).header.mutable_enrolled()->set_revocations(
      state_.Find(key)->consumers.at(id).revocations);
}

void Ledger::Claim(LinkId link, const v1::Claim& claim, TimePoint now, Decision& decision) {
  const auto seat = seats_.find(link);
  const Status status =
      seat == seats_.end() ? InvalidArgument("only a consumer may claim") : CheckClaim(claim);
  if (!status.ok()) {
    decision.at_once.close.emplace_back(link, status);
    return;
  }
  const auto& [key, id] = seat->second;
  const LedgerState::Consumer& consumer = state_.Find(key)->consumers.at(id);
  if (claim.serial() <= consumer.last_grant.serial()) {
    *decision.after_sync.Send(link).header.mutable_grant() = consumer.last_grant;
    return;
  }
  const v1::Receipt& receipt = claim.receipt();
  const size_t held = consumer.holdings.size();
  if (!receipt.lanes().empty() || receipt.releases() || receipt.limit() != consumer.limit ||
      receipt.taken() != consumer.taken) {
    v1::LedgerRecord record;
    record.mutable_received()->set_consumer(id);
    *record.mutable_received()->mutable_receipt() = receipt;
    Write(key, std::move(record), decision);
  }
  const bool has_let_go = consumer.holdings.size() < held;
  std::map<uint64_t, Sweep>& sweeps = attendance_.at(key).sweeps;
  sweeps.erase(id);
  if (claim.sweeps()) sweeps[id] = {claim, now + kSweepTimeMax};
  if (claim.sweeps() || has_let_go) AnswerSweeps(key, now, decision);
  if (!claim.sweeps()) Grant(key, id, claim, decision);
}

void Ledger::Grant(const std::string& key, uint64_t consumer, const v1::Claim& claim,
                   Decision& decision) {
  const Job& job = *state_.Find(key);
  const auto stock = job.epochs.find(claim.epoch());
  const uint64_t pieces = claim.epoch() < job.first_epoch ? 0 : job.pieces;
  const uint64_t consumers = std::max<uint64_t>(job.consumers.size(), job.world_size);
  const LinkId link = attendance_.at(key).consumers.at(consumer).link;
  v1::Grant& grant = *decision.after_sync.Send(link).header.mutable_grant();
  grant = stock == job.epochs.end() ? Stock().Offer(claim, pieces, consumers)
                                    : stock->second.Offer(claim, pieces, consumers);
  const auto is_empty = [](const v1::Grant::Range& range) { return range.count() == 0; };
  if (!grant.has_remnant() && std::ranges::all_of(grant.ranges(), is_empty)) return;
  v1::LedgerRecord record;
  v1::LedgerRecord::Granted& granted = *record.mutable_granted();
  granted.set_consumer(consumer);
  *granted.mutable_grant() = grant;
  for (const v1::Claim::Ask& ask : claim.asks()) granted.add_lanes(ask.lane());
  Write(key, std::move(record), decision);
}

void Ledger::AnswerSweeps(const std::string& key, TimePoint now, Decision& decision) {
  const Job& job = *state_.Find(key);
  Attendance& attendance = attendance_.at(key);
  std::map<uint64_t, std::optional<uint64_t>> recalled;  // By epoch.
  for (auto entry = attendance.sweeps.begin(); entry != attendance.sweeps.end();) {
    const auto& [id, sweep] = *entry;
    const uint64_t epoch = sweep.claim.epoch();
    if (!recalled.contains(epoch)) recalled[epoch] = Recall(key, epoch, now, decision);
    const std::optional<uint64_t> others_taken = recalled[epoch];
    const auto stock = job.epochs.find(epoch);
    const bool has_remnant = stock != job.epochs.end() && !stock->second.remnants().empty();
    if (has_remnant || !others_taken) {
      Grant(key, id, sweep.claim, decision);
      if (has_remnant) recalled[epoch] = others_taken.value_or(0);
    } else if (now >= sweep.answer_at) {
      v1::Grant& grant =
          *decision.after_sync.Send(attendance.consumers.at(id).link).header.mutable_grant();
      grant.set_serial(sweep.claim.serial());
      grant.set_epoch(epoch);
      grant.set_others_taken(*others_taken);
    } else {
      ++entry;
      continue;
    }
    entry = attendance.sweeps.erase(entry);
  }
}

std::optional<uint64_t> Ledger::Recall(const std::string& key, uint64_t epoch, TimePoint now,
                                       Decision& decision) {
  std::optional<uint64_t> taken;
  for (auto& [id, presence] : attendance_.at(key).consumers) {
    const LedgerState::Consumer& consumer = state_.Find(key)->consumers.at(id);
    if (consumer.holdings.empty() || consumer.holdings.begin()->second.epoch() != epoch) continue;
    if (presence.link == LinkId::kNone && now - presence.lost_at >= kReturnTime) {
      Revoke(key, id, decision);
      continue;
    }
    taken = taken.value_or(0) + consumer.taken;
    if (presence.link == LinkId::kNone || now < presence.next_recall) continue;
    presence.next_recall = now + kRecallInterval;
    decision.at_once.Send(presence.link).header.set_recall(epoch);
  }
  return taken;
}

void Ledger::Revoke(const std::string& key, uint64_t consumer, Decision& decision) {
  const LedgerState::Consumer& gone = state_.Find(key)->consumers.at(consumer);
  if (gone.holdings.empty()) return;
  v1::Absence absence;
  if (gone.rank) absence.set_rank(*gone.rank);
  absence.set_repeated(gone.limit - gone.taken);
  Attendance& attendance = attendance_.at(key);
  attendance.repeated += absence.repeated();
  repeated_ += absence.repeated();
  for (const auto& [id, other] : attendance.consumers) {
    if (other.link == LinkId::kNone) continue;
    *decision.after_sync.Send(other.link).header.mutable_absence() = absence;
  }
  decision.after_sync.log.push_back("shared " + JobLabel(key) + ": " + DescribeTakeover(absence));
  v1::LedgerRecord record;
  record.mutable_revoked()->set_consumer(consumer);
  Write(key, std::move(record), decision);
}

void Ledger::Leave(LinkId link, const v1::Leave& leave, TimePoint now, Decision& decision) {
  const auto seat = seats_.extract(link);
  if (!seat) return;
  const auto& [key, id] = seat.mapped();
  attendance_.at(key).last_seen = now;
  Dismiss(key, id, leave, decision);
  const Job& job = *state_.Find(key);
  const bool expects_more = job.world_size > 1 && job.ranks_seen.size() < job.world_size;
  if (job.consumers.empty() && !expects_more) End(key, decision);
}

void Ledger::Dismiss(const std::string& key, uint64_t consumer, const v1::Leave& leave,
                     Decision& decision) {
  attendance_.at(key).consumers.erase(consumer);
  attendance_.at(key).sweeps.erase(consumer);
  v1::LedgerRecord record;
  record.mutable_left()->set_consumer(consumer);
  *record.mutable_left()->mutable_leave() = leave;
  Write(key, std::move(record), decision);
}

void Ledger::End(const std::string& key, Decision& decision) {
  v1::LedgerRecord record;
  record.mutable_ended();
  Write(key, std::move(record), decision);
  attendance_.erase(key);
}

void Ledger::OnClosed(LinkId link, TimePoint now) {
  waiting_.erase(link);
  const auto seat = seats_.extract(link);
  if (!seat) return;
  Attendance& attendance = attendance_.at(seat.mapped().job);
  attendance.last_seen = now;
  attendance.consumers[seat.mapped().consumer] = {.lost_at = now};
  attendance.sweeps.erase(seat.mapped().consumer);
}

void Ledger::OnTick(TimePoint now, Decision& decision) {
  for (const auto& [link, attach] : std::exchange(waiting_, {})) Enrol(link, attach, now, decision);

  std::vector<std::string> abandoned;
  for (auto& [key, attendance] : attendance_) {
    std::vector<uint64_t> expired;
    for (const auto& [id, presence] : attendance.consumers) {
      const bool is_away = presence.link == LinkId::kNone;
      if (is_away && now - presence.lost_at >= job_timeout_) expired.push_back(id);
    }
    for (uint64_t id : expired) {
      Revoke(key, id, decision);
      Dismiss(key, id, {}, decision);
    }
    AnswerSweeps(key, now, decision);
    if (attendance.consumers.empty() &&
        (!expired.empty() || now - attendance.last_seen >= job_timeout_)) {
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
