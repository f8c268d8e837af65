#include "headrace/service/dispatcher/ledger_state.h"

#include <algorithm>
#include <utility>

namespace headrace::service {
namespace {

// A job remembers this many epochs.
constexpr size_t kEpochsMax = 4096;

}  // namespace

const LedgerState::Job* LedgerState::Find(const std::string& key) const {
  const auto found = jobs_.find(key);
  return found == jobs_.end() ? nullptr : &found->second;
}

Stock& LedgerState::StockOf(Job& job, uint64_t epoch) {
  if (job.epochs.size() >= kEpochsMax && !job.epochs.contains(epoch)) {
    job.first_epoch = job.epochs.extract(job.epochs.begin()).key() + 1;
  }
  return job.epochs[epoch];
}

void LedgerState::Hold(Consumer& consumer, const v1::LedgerRecord::Granted& granted) {
  const v1::Grant& grant = consumer.last_grant = granted.grant();
  const auto rest_of = [&](uint64_t lane) -> v1::Remnant& {
    v1::LedgerRecord::Holding& holding = consumer.holdings[lane];
    holding.set_lane(lane);
    holding.set_epoch(grant.epoch());
    return *holding.mutable_rest();
  };
  if (grant.has_remnant()) rest_of(RemnantLane(grant)) = grant.remnant();
  for (int i = 0; i < std::min(grant.ranges_size(), granted.lanes_size()); ++i) {
    const v1::Grant::Range& range = grant.ranges(i);
    if (range.count() == 0) continue;
    v1::Remnant& rest = rest_of(granted.lanes(i));
    rest.set_copy(range.copy());
    v1::PieceList& pieces = *rest.mutable_pieces();
    const int last = std::min(pieces.firsts_size(), pieces.counts_size()) - 1;
    if (last >= 0 && pieces.firsts(last) + pieces.counts(last) == range.first()) {
      pieces.set_counts(last, pieces.counts(last) + range.count());
    } else {
      pieces.add_firsts(range.first());
      pieces.add_counts(range.count());
    }
  }
}

void LedgerState::Receive(Job& job, Consumer& consumer, const v1::Receipt& receipt) {
  consumer.taken = receipt.taken();
  consumer.limit = std::max(receipt.taken(), receipt.limit());
  for (const v1::Receipt::Lane& lane : receipt.lanes()) {
    const auto holding = consumer.holdings.find(lane.id());
    if (holding == consumer.holdings.end()) continue;
    holding->second.mutable_rest()->set_index(lane.index());
    *holding->second.mutable_rest()->mutable_position() = lane.position();
    if (lane.done()) consumer.holdings.erase(holding);
  }
  if (receipt.releases()) Release(job, consumer);
}

void LedgerState::Release(Job& job, Consumer& consumer) {
  for (const auto& [lane, holding] : std::exchange(consumer.holdings, {})) {
    StockOf(job, holding.epoch()).Return(holding.rest());
  }
}

Status LedgerState::Apply(const v1::LedgerRecord& record) {
  if (record.has_started()) {
    const v1::LedgerRecord::Started& started = record.started();
    jobs_[record.job()] = {.attempt = started.attempt(),
                           .pieces = started.pieces(),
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
    const v1::LedgerRecord::Joined& joined = record.joined();
    Consumer& consumer = job.consumers[joined.consumer()] = {.last_grant = joined.last_grant(),
                                                             .taken = joined.counts().taken(),
                                                             .limit = joined.counts().limit(),
                                                             .revocations = joined.revocations()};
    for (const auto& holding : joined.holdings()) consumer.holdings[holding.lane()] = holding;
    if (joined.has_rank()) {
      consumer.rank = joined.rank();
      job.ranks_seen.insert(joined.rank());
    }
  } else if (record.has_granted() && known(record.granted().consumer())) {
    Hold(job.consumers[record.granted().consumer()], record.granted());
    StockOf(job, record.granted().grant().epoch()).Remove(record.granted().grant());
  } else if (record.has_received() && known(record.received().consumer())) {
    Receive(job, job.consumers[record.received().consumer()], record.received().receipt());
  } else if (record.has_revoked() && known(record.revoked().consumer())) {
    Consumer& consumer = job.consumers[record.revoked().consumer()];
    Release(job, consumer);
    ++consumer.revocations;
  } else if (record.has_left()) {
    if (auto consumer = job.consumers.extract(record.left().consumer())) {
      Receive(job, consumer.mapped(), record.left().leave().receipt());
      Release(job, consumer.mapped());
    }
    for (const v1::Remnant& remnant : record.left().leave().remnants()) {
      StockOf(job, record.left().leave().epoch()).Return(remnant);
    }
  } else if (record.has_epoch()) {
    Stock& stock = StockOf(job, record.epoch().granted().epoch());
    stock.Remove(record.epoch().granted());
    for (const v1::Remnant& remnant : record.epoch().remnants()) stock.Return(remnant);
  } else if (record.has_ended()) {
    jobs_.erase(found);
  } else {
    return DataError("it is of an unknown kind, or about an unknown consumer");
  }
  return {};
}

Records LedgerState::Snapshot() const {
  Records records;
  for (const auto& [key, job] : jobs_) {
    v1::LedgerRecord record;
    record.set_job(key);
    v1::LedgerRecord::Started& started = *record.mutable_started();
    started.set_attempt(job.attempt);
    started.set_pieces(job.pieces);
    started.set_world_size(job.world_size);
    started.mutable_fenced()->Assign(job.fenced.begin(), job.fenced.end());
    started.mutable_ranks_seen()->Assign(job.ranks_seen.begin(), job.ranks_seen.end());
    started.set_first_epoch(job.first_epoch);
    started.set_code(job.code);
    records.push_back(record.SerializeAsString());
    for (const auto& [id, consumer] : job.consumers) {
      record.clear_kind();
      v1::LedgerRecord::Joined& joined = *record.mutable_joined();
      joined.set_consumer(id);
      if (consumer.rank) joined.set_rank(*consumer.rank);
      *joined.mutable_last_grant() = consumer.last_grant;
      for (const auto& [lane, holding] : consumer.holdings) *joined.add_holdings() = holding;
      joined.mutable_counts()->set_taken(consumer.taken);
      joined.mutable_counts()->set_limit(consumer.limit);
      joined.set_revocations(consumer.revocations);
      records.push_back(record.SerializeAsString());
    }
    for (const auto& [number, stock] : job.epochs) {
      v1::LedgerRecord::Epoch& epoch = *record.mutable_epoch();
      *epoch.mutable_granted() = stock.Granted();
      epoch.mutable_granted()->set_epoch(number);
      epoch.mutable_remnants()->Assign(stock.remnants().begin(), stock.remnants().end());
      records.push_back(record.SerializeAsString());
    }
  }
  return records;
}

}  // namespace headrace::service
