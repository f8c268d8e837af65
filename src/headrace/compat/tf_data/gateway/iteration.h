#pragma once

#include <optional>
#include <set>

#include "headrace/compat/tf_data/gateway/coordinated_reads.h"
#include "headrace/compat/tf_data/gateway/dataset.h"
#include "headrace/compat/tf_data/gateway/gateway_context.h"
#include "headrace/service/dispatcher/leases.h"

namespace headrace::compat::tf_data {

// One pass of a job: its lanes, and the posts that serve them. Part of the gateway's state machine.
//
// A lane is at one post at a time. When its lease moves it is recalled, and goes on from exactly
// where it was returned. When its worker is lost it goes on from its last report, after all that
// its post had not had acknowledged by then. So no element is lost, and a few come twice.
class Iteration {
 public:
  // Borrows `dataset` and `grounds`.
  Iteration(gateway::Iteration record, stock_data::JobRequest request, const Dataset& dataset,
            GatewayContext& context);
  Iteration(const Iteration&) = delete;

  const gateway::Iteration& record() const { return record_; }
  std::string Serialize() const;  // As a record of the journal.

  void AddClient(int64_t client);
  void RemoveClient(int64_t client);
  // Nothing runs before the first.
  StatusOr<stock_data::HeartbeatResponse> OnHeartbeat(const stock_data::HeartbeatRequest& request,
                                                      TimePoint now);
  // Whether the consumer may pass the task over. None if the task is not this iteration's.
  std::optional<bool> OnRemoval(const stock_data::RemovalRequest& request);

  // Takes the posts that it knows out of `posts`, which is all that the worker has.
  void OnFirstReport(service::WorkerId worker, std::set<int64_t>& groups);
  // None if the post is not this iteration's.
  std::optional<gateway::RoundSkip> OnProposal(const gateway::RoundSkip& proposal);
  // Of one report, the acks must come first.
  void OnDeliveryChanges(const gateway::Report::DeliveryChanges& changes);
  void OnLaneUpdate(const gateway::Report::LaneUpdate& update);
  // To be called before the worker leaves the pool.
  void OnLost(service::WorkerId worker);
  // Gives up on the workers that have not come back since a restart.
  void LoseAbsent();
  void OnPoolChanged() { stale_ = true; }
  // Follows the changes of the pool. Mere progress is journaled only if `saves`.
  void Maintain(bool saves);
  void CloseGroups();

  // Adds what has changed to the grounds' changes.
  void Flush();

 private:
  using TaskGroup = gateway::Iteration::TaskGroup;
  using Lane = gateway::Iteration::Lane;

  bool coordinated() const { return request_.has_consumers(); }
  // Without clients it keeps only its lanes' positions, unless its posts have rounds or a cache.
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

  std::optional<service::Leases> leases_;  // Of the lanes in `leased_`.
  std::vector<int> leased_;
  // The posts whose orders have changed, and whether each is new.
  std::map<int64_t, bool> to_tell_;
  // While it is served(): since when a client has waited for the end, and who has been heard since.
  std::optional<TimePoint> awaited_since_;
  std::set<uint32_t> heard_;
  std::set<uint32_t> silent_;  // The clients whose deliveries have gone to others.
  bool wanted_ = false;
  bool stale_ = true;  // The leases may no longer suit the pool.
  bool dirty_ = false;
  bool moved_ = false;  // Only positions and deliveries differ from the journal.
  bool warned_ = false;
  bool uneven_ = false;  // As the posts were last told.
  CoordinatedReads rounds_{record_, request_.consumers(), dirty_};
};

}  // namespace headrace::compat::tf_data
