#pragma once

#include <optional>
#include <set>

#include "headrace/compat/tf_data/gateway/coordinated_reads.h"
#include "headrace/compat/tf_data/gateway/dataset.h"
#include "headrace/compat/tf_data/gateway/gateway_context.h"
#include "headrace/service/dispatcher/worker_pool.h"

namespace headrace::compat::tf_data {

// One epoch of a job: its clients, its lanes, and the task groups that serve those lanes. Part of
// the gateway's state machine.
//
// A lane is in one group at a time. When its lease moves, it is recalled, and continues at exactly
// the position at which the worker returns it. When its worker is lost, it first replays what was
// unacknowledged in the last report, and then continues at the reported position. So no element is
// lost, but a few are repeated: with 2 unacknowledged and 8 reserved, at most 10.
class Iteration {
 public:
  // Borrows `dataset` and `context`.
  Iteration(gateway::Iteration record, stock_data::JobRequest request, const Dataset& dataset,
            GatewayContext& context, TimePoint now);
  Iteration(const Iteration&) = delete;

  const gateway::Iteration& record() const { return record_; }
  std::string Serialize() const;  // As a record of the journal.

  void AddClient(int64_t client);
  void RemoveClient(int64_t client, TimePoint now);
  // When its last client left, or else when it was made or restored. max() while it has a client.
  TimePoint unused_since() const { return record_.clients().empty() ? used_ : TimePoint::max(); }
  // The first heartbeat starts the iteration.
  StatusOr<stock_data::HeartbeatResponse> OnHeartbeat(const stock_data::HeartbeatRequest& request,
                                                      TimePoint now);
  // Whether the consumer may remove the task. None if the task is not this iteration's.
  std::optional<bool> OnRemoval(const stock_data::RemovalRequest& request);

  // `groups` is all that the worker has. Erases this iteration's from it. Missing ones are lost.
  void OnFirstReport(service::WorkerId worker, std::set<int64_t>& groups);
  // None if the group is not this iteration's.
  std::optional<gateway::RoundSkip> OnProposal(const gateway::RoundSkip& proposal);
  // A report's delivery changes must be applied before its lane updates.
  void OnDeliveryChanges(const gateway::Report::DeliveryChanges& changes);
  void OnLaneUpdate(const gateway::Report::LaneUpdate& update);
  // To be called before the worker leaves the pool.
  void OnLost(service::WorkerId worker);
  // Treats the workers that have not rejoined since the dispatcher's restart as lost.
  void LoseAbsent();
  void OnPoolChanged() { stale_ = true; }
  // Updates the leases if the pool has changed. Mere progress is journaled only if `saves`.
  void Maintain(bool saves);
  void CloseGroups();

  // Adds the new assignments and the journal record to the context's changes.
  void Flush();

 private:
  using TaskGroup = gateway::Iteration::TaskGroup;
  using Lane = gateway::Iteration::Lane;

  bool coordinated() const { return request_.has_consumers(); }
  // With no clients it leaves its workers, unless its groups hold rounds or a cross-trainer cache.
  bool idle() const { return record_.clients().empty() && !coordinated() && !request_.cached(); }
  bool over() const { return record_.finished() || record_.has_failure(); }
  // Whether all lanes have ended, so that only acknowledgements are left to wait for.
  bool served() const;
  std::string Label() const;
  bool IsFinishedFor(uint32_t client, TimePoint now);

  StatusOr<std::vector<service::WorkerId>> Workers() const;
  Status Lease();
  void FollowLeases();
  TaskGroup& GroupAt(service::WorkerId worker);
  std::vector<int64_t> OpenGroups(std::optional<service::WorkerId> worker = {}) const;
  TaskGroup* Find(int64_t group);
  void Close(int64_t id);
  void Lose(int64_t id);
  void Redeliver(const gateway::Delivery& delivery, bool may_have_arrived);
  void CountRepeats(const TaskGroup& lost);
  void TellAll();
  void EndIfDone();
  void End(const Status& status);
  void SendAssignment(const TaskGroup& group, bool opens);

  gateway::Iteration record_;
  const stock_data::JobRequest request_;
  const Dataset& dataset_;
  GatewayContext& context_;
  TimePoint used_;

  std::optional<service::Leases> leases_;  // Of the lanes in `leased_`.
  std::vector<int> leased_;
  // The groups whose assignments have changed, and whether each is new.
  std::map<int64_t, bool> to_tell_;
  // Once served(): when a client first waited for the end, and the clients heard from since.
  std::optional<TimePoint> awaited_since_;
  std::set<uint32_t> heard_;
  std::set<uint32_t> silent_;  // The clients whose deliveries have gone to others.
  bool wanted_ = false;        // A client has sent a heartbeat.
  bool stale_ = true;          // The leases may no longer suit the pool.
  bool dirty_ = false;         // The record must be journaled at the next Flush.
  bool moved_ = false;         // Only positions and deliveries differ from the journal.
  bool warned_ = false;
  bool uneven_ = false;  // What the groups were last told of CoordinatedReads::uneven.
  CoordinatedReads rounds_{record_, request_.consumers(), dirty_};
};

}  // namespace headrace::compat::tf_data
