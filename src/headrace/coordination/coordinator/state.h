#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "headrace/journal/journal.h"
#include "headrace/proto/coordination_record.pb.h"

namespace headrace::coordination {

// Raised whenever an older coordinator could misread the records.
inline constexpr int kJournalVersion = 1;

using Record = v1::CoordinationRecord;
// The name of a key space of guests. Unset for the tasks' keys.
using SpaceName = std::optional<std::string>;
using BarrierKey = std::pair<v1::Request::Barrier::Kind, std::string>;

// Everything that the coordinator journals. Apply is the only way to change it, both while serving
// and during recovery.
class State {
 public:
  using Keys = std::map<std::string, std::string>;

  struct Session {
    std::optional<uint32_t> task;
    SpaceName space;
    std::map<uint64_t, v1::Reply> stored_replies;  // By request.
  };

  // How many members are in each state.
  struct Counts {
    size_t alive = 0;
    size_t alive_recoverable = 0;
    size_t failed = 0;
    size_t with_devices = 0;  // They have sent their devices.
  };

  // Fails, changing nothing, for a record that does not fit.
  Status Apply(const Record& record);
  // Records that rebuild this state.
  Records Snapshot() const;

  const Record::Run& run() const { return run_; }
  // For a task that has not joined, an empty one.
  const Record::Member& member(uint32_t number) const;
  const std::map<uint32_t, Record::Member>& members() const { return members_; }
  const Counts& counts() const { return counts_; }
  // Rises with each change of a member.
  uint64_t version() const { return version_; }
  const std::map<uint64_t, Session>& sessions() const { return sessions_; }
  const Keys& keys(const SpaceName& space) const;
  size_t key_count() const;
  size_t key_bytes() const { return key_bytes_; }
  const std::map<BarrierKey, Record::Barrier>& barriers() const { return barriers_; }

 private:
  struct Space {
    Keys keys;
    size_t guests = 0;
  };

  void BeginRun();
  void Count(const Record::Member& member, int change);
  void ApplySession(const Record::Session& record);
  void ApplyKey(const Record::Key& record);
  void DropSpace(const SpaceName& name);

  Record::Run run_;
  std::map<uint32_t, Record::Member> members_;
  Counts counts_;
  uint64_t version_ = 0;
  std::map<uint64_t, Session> sessions_;  // By incarnation.
  std::map<SpaceName, Space> spaces_;
  size_t key_bytes_ = 0;
  std::map<BarrierKey, Record::Barrier> barriers_;
  std::deque<BarrierKey> barriers_by_age_;
};

// What a key counts for against the store's limit.
inline size_t StoredSize(const std::string& key, size_t value_bytes) {
  return key.size() + value_bytes + 4 * sizeof(std::string);
}

}  // namespace headrace::coordination
