#include "headrace/coordination/coordinator/state.h"

namespace headrace::coordination {
namespace {

// Programs may give each step's barrier a name of its own, so the oldest names are forgotten.
constexpr size_t kBarriersMax = 1 << 16;

}  // namespace

const Record::Member& State::member(uint32_t number) const {
  const auto found = members_.find(number);
  return found == members_.end() ? Record::Member::default_instance() : found->second;
}

const State::Keys& State::keys(const SpaceName& space) const {
  static const auto* const none = new Keys();
  const auto found = spaces_.find(space);
  return found == spaces_.end() ? *none : found->second.keys;
}

Status State::Apply(const Record& record) {
  if (record.has_run()) {
    if (record.run().id() != run_.id()) BeginRun();
    run_ = record.run();
    version_ = std::max(version_, run_.version());
  } else if (record.has_member()) {
    Record::Member& member = members_[record.member().number()];
    Count(member, -1);
    Count(member = record.member(), 1);
    version_ = std::max(version_, member.version());
  } else if (record.has_session()) {
    ApplySession(record.session());
  } else if (record.has_key()) {
    ApplyKey(record.key());
  } else if (record.has_barrier()) {
    const BarrierKey key(record.barrier().kind(), record.barrier().name());
    if (barriers_.insert_or_assign(key, record.barrier()).second) barriers_by_age_.push_back(key);
    for (; barriers_.size() > kBarriersMax; barriers_by_age_.pop_front()) {
      barriers_.erase(barriers_by_age_.front());
    }
  } else if (record.has_stored_reply() && sessions_.contains(record.stored_reply().incarnation())) {
    auto& stored_replies = sessions_[record.stored_reply().incarnation()].stored_replies;
    stored_replies.erase(stored_replies.begin(),
                         stored_replies.lower_bound(record.stored_reply().oldest_open()));
    stored_replies[record.stored_reply().reply().id()] = record.stored_reply().reply();
  } else {
    return DataError("it is of an unknown kind, or about an unknown agent");
  }
  return {};
}

void State::BeginRun() {
  members_.clear();
  counts_ = {};
  std::erase_if(sessions_, [](const auto& entry) { return entry.second.task.has_value(); });
  DropSpace(std::nullopt);
  barriers_.clear();
  barriers_by_age_.clear();
}

void State::Count(const Record::Member& member, int change) {
  const bool alive = member.status().state() == v1::TaskStatus::ALIVE;
  if (alive) counts_.alive += change;
  if (alive && member.recoverable()) counts_.alive_recoverable += change;
  if (member.status().state() == v1::TaskStatus::FAILED) counts_.failed += change;
  if (member.has_devices()) counts_.with_devices += change;
}

void State::ApplySession(const Record::Session& record) {
  const auto earlier = sessions_.extract(record.incarnation());
  if (record.has_task()) sessions_[record.incarnation()].task = record.task();
  if (record.has_space()) {
    sessions_[record.incarnation()].space = record.space();
    ++spaces_[record.space()].guests;
  }
  if (earlier && earlier.mapped().space && --spaces_[earlier.mapped().space].guests == 0) {
    DropSpace(earlier.mapped().space);
  }
}

void State::ApplyKey(const Record::Key& record) {
  Keys& keys = spaces_[record.has_space() ? SpaceName(record.space()) : std::nullopt].keys;
  if (const auto old = keys.extract(record.key())) {
    key_bytes_ -= StoredSize(old.key(), old.mapped().size());
  }
  if (!record.has_value()) return;
  keys[record.key()] = record.value();
  key_bytes_ += StoredSize(record.key(), record.value().size());
}

void State::DropSpace(const SpaceName& name) {
  for (const auto& [key, value] : keys(name)) key_bytes_ -= StoredSize(key, value.size());
  spaces_.erase(name);
}

Records State::Snapshot() const {
  Records records;
  Record record;
  const auto add = [&] {
    records.push_back(record.SerializeAsString());
    record.Clear();
  };
  *record.mutable_run() = run_;
  add();
  for (const auto& [number, member] : members_) {
    *record.mutable_member() = member;
    add();
  }
  for (const auto& [incarnation, session] : sessions_) {
    record.mutable_session()->set_incarnation(incarnation);
    if (session.task) record.mutable_session()->set_task(*session.task);
    if (session.space) record.mutable_session()->set_space(*session.space);
    add();
    for (const auto& [id, reply] : session.stored_replies) {
      record.mutable_stored_reply()->set_incarnation(incarnation);
      *record.mutable_stored_reply()->mutable_reply() = reply;
      add();
    }
  }
  for (const auto& [name, space] : spaces_) {
    for (const auto& [key, value] : space.keys) {
      if (name) record.mutable_key()->set_space(*name);
      record.mutable_key()->set_key(key);
      record.mutable_key()->set_value(value);
      add();
    }
  }
  for (const BarrierKey& key : barriers_by_age_) {
    *record.mutable_barrier() = barriers_.at(key);
    add();
  }
  return records;
}

size_t State::key_count() const {
  size_t count = 0;
  for (const auto& [name, space] : spaces_) count += space.keys.size();
  return count;
}

}  // namespace headrace::coordination
