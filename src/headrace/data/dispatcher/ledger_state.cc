#include "headrace/data/dispatcher/ledger_state.h"

namespace headrace::data {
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

Status LedgerState::Apply(const v1::LedgerRecord& record) {
  if (record.has_started()) {
    const v1::LedgerRecord::Started& started = record.started();
    jobs_[record.job()] = {.attempt = started.attempt(),
                           .pieces = started.pieces(),
                           .world_size = started.world_size(),
                           .fenced = {started.fenced().begin(), started.fenced().end()},
                           .ranks_seen = {started.ranks_seen().begin(), started.ranks_seen().end()},
                           .first_epoch = started.first_epoch()};
    return {};
  }
  const auto found = jobs_.find(record.job());
  if (found == jobs_.end()) return DataError("it is about a job that has not started");
  Job& job = found->second;
  if (record.has_joined()) {
    Consumer& consumer = job.consumers[record.joined().consumer()];
    consumer.last_grant = record.joined().last_grant();
    if (record.joined().has_rank()) {
      consumer.rank = record.joined().rank();
      job.ranks_seen.insert(*consumer.rank);
    }
  } else if (record.has_granted() && job.consumers.contains(record.granted().consumer())) {
    const v1::Grant& grant = record.granted().grant();
    job.consumers[record.granted().consumer()].last_grant = grant;
    StockOf(job, grant.epoch()).Remove(grant);
  } else if (record.has_left()) {
    job.consumers.erase(record.left().consumer());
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
    records.push_back(record.SerializeAsString());
    for (const auto& [id, consumer] : job.consumers) {
      record.clear_kind();
      record.mutable_joined()->set_consumer(id);
      if (consumer.rank) record.mutable_joined()->set_rank(*consumer.rank);
      *record.mutable_joined()->mutable_last_grant() = consumer.last_grant;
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

}  // namespace headrace::data
