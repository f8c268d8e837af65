#pragma once

#include <map>
#include <string>

#include "headrace/base/clock.h"
#include "headrace/service/dispatcher/assignment_state.h"
#include "headrace/service/packet.h"

namespace headrace::service {

// What the dispatcher asks its service to do after an event.
struct Decision {
  Effects immediate;
  Records journal;
  Effects after_sync;  // Once `journal`, and every earlier record, is durable.
};

// Assigns the splits of unordered jobs to their consumers, first come first served. A pure state
// machine. A job is named by its `key`, which is Attach.group_key.
//
// Each split is granted once. A grant is journaled before it is sent, and a repeated claim gets the
// same grant, so a restart of the dispatcher or a broken link changes nothing.
//
// A consumer holds its lanes until it has acknowledged their batches. No consumer's epoch ends
// while another still holds a lane of it, so someone is always left to take over after a death.
class SplitAssigner {
 public:
  explicit SplitAssigner(Duration job_timeout) : job_timeout_(job_timeout) {}

  // Called first, if at all.
  Status Recover(const Records& records, TimePoint now);
  Records Snapshot() const { return state_.Snapshot(); }
  // The keys of the jobs that have no connected consumer.
  std::vector<std::string> DisconnectedJobs() const;

  // An upper bound on the batches repeated since the dispatcher started: in all jobs, or in one.
  uint64_t repeated() const { return repeated_; }
  uint64_t RepeatedIn(const std::string& key) const;

  // Each of these may close any consumer's link. The caller then calls OnClosed.
  void AddConsumer(LinkId link, const v1::Attach& attach, TimePoint now, Decision& decision);
  void Claim(LinkId link, const v1::Claim& claim, TimePoint now, Decision& decision);
  void Leave(LinkId link, const v1::Leave& leave, TimePoint now, Decision& decision);
  void OnTick(TimePoint now, Decision& decision);
  // Does nothing for an unknown link.
  void OnClosed(LinkId link, TimePoint now);

 private:
  using Job = AssignmentState::Job;

  // The structs below are not journaled, because a restart loses every link anyway.
  struct ConsumerLink {
    LinkId link = LinkId::kNone;
    TimePoint lost_at;  // If it has no link.
    TimePoint next_recall;
  };
  // A claim with `awaits_end`. It waits until the other consumers finish or release their lanes.
  struct EndWait {
    v1::Claim claim;
    TimePoint answer_at;
  };
  struct JobLinks {
    bool connected() const {
      const auto is_linked = [](const auto& entry) { return entry.second.link != LinkId::kNone; };
      return std::ranges::any_of(consumers, is_linked);
    }

    std::map<uint64_t, ConsumerLink> consumers;
    TimePoint last_seen;                    // When a link last closed.
    std::map<uint64_t, EndWait> end_waits;  // By consumer.
    uint64_t repeated = 0;
  };
  struct ConsumerRef {
    std::string job;
    uint64_t consumer = 0;
  };

  enum class JoinAction { kJoin, kNewAttempt, kWait };

  StatusOr<JoinAction> ChooseJoinAction(const v1::Attach& attach, TimePoint now) const;
  void StartAttempt(const v1::Attach& attach, Decision& decision);
  void Admit(LinkId link, const v1::Attach& attach, Decision& decision);
  void Grant(const std::string& key, uint64_t consumer, const v1::Claim& claim, Decision& decision);
  void AnswerEndWaits(const std::string& key, TimePoint now, Decision& decision);
  // Asks the consumers that hold lanes of `epoch` to release them if they are idle, and revokes
  // those of lost consumers. Returns how many batches the holders have taken, if there are any.
  std::optional<uint64_t> Recall(const std::string& key, uint64_t epoch, TimePoint now,
                                 Decision& decision);
  void Revoke(const std::string& key, uint64_t consumer, Decision& decision);
  void RemoveConsumer(const std::string& key, uint64_t consumer, const v1::Leave& leave,
                      Decision& decision);
  void End(const std::string& key, Decision& decision);
  void Write(const std::string& key, v1::DispatcherRecord record, Decision& decision);

  Duration job_timeout_;
  AssignmentState state_;
  std::map<std::string, JobLinks> links_;  // For each job in the state.
  std::map<LinkId, ConsumerRef> by_link_;
  std::map<LinkId, v1::Attach> waiting_;  // New consumers for which the action is kWait.
  uint64_t repeated_ = 0;
};

}  // namespace headrace::service
