#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "headrace/base/status.h"
#include "headrace/journal/journal.h"
#include "headrace/proto/dispatcher_record.pb.h"
#include "headrace/service/unassigned_splits.h"

namespace headrace::service {

// Raise it whenever an older dispatcher could misread the records.
inline constexpr int kDispatcherJournalVersion = 2;

// The SplitAssigner's journaled state: each job's consumers, the splits granted so far, and each
// consumer's unacknowledged lanes. Only Apply changes it, both when serving and in recovery.
class AssignmentState {
 public:
  struct Consumer {
    std::optional<uint32_t> rank;
    v1::Grant last_grant;
    std::map<uint64_t, v1::DispatcherRecord::AssignedLane> assigned_lanes;  // By lane.
    uint64_t taken = 0;  // This and `limit` are from its last v1::Ack.
    uint64_t limit = 0;
    uint64_t revocations = 0;
  };

  struct Job {
    uint64_t attempt = 0;
    uint64_t splits = 0;
    uint32_t world_size = 1;
    std::string code;
    std::deque<uint64_t> fenced;
    std::set<uint32_t> ranks_seen;
    std::map<uint64_t, Consumer> consumers;
    uint64_t first_epoch = 0;
    std::map<uint64_t, UnassignedSplits> epochs;
  };

  // Fails, and changes nothing, for a record about an unknown job or consumer.
  Status Apply(const v1::DispatcherRecord& record);
  // Records that rebuild this state.
  Records Snapshot() const;

  const std::map<std::string, Job>& jobs() const { return jobs_; }
  const Job* Find(const std::string& key) const;

 private:
  static UnassignedSplits& UnassignedIn(Job& job, uint64_t epoch);
  static void ApplyGrant(Consumer& consumer, const v1::DispatcherRecord::Granted& granted);
  static void ApplyAck(Job& job, Consumer& consumer, const v1::Ack& ack);
  static void Release(Job& job, Consumer& consumer);

  std::map<std::string, Job> jobs_;
};

}  // namespace headrace::service
