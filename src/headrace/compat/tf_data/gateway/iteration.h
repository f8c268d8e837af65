#pragma once

#include <optional>
#include <set>

#include "headrace/compat/tf_data/gateway/admission.h"
#include "headrace/compat/tf_data/gateway/dataset.h"
#include "headrace/compat/tf_data/gateway/grounds.h"
#include "headrace/compat/tf_data/gateway/tally.h"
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
            Grounds& grounds);
  Iteration(const Iteration&) = delete;

  const gateway::Iteration& record() const { return record_; }

  void AddClient(int64_t client);
  void RemoveClient(int64_t client);
  // Nothing runs before the first.
  StatusOr<stock_data::HeartbeatResponse> OnHeartbeat(const stock_data::HeartbeatRequest& request,
                                                      TimePoint now);
  // Whether the consumer may pass the task over. None if the task is not this iteration's.
  std::optional<bool> OnRemoval(const stock_data::RemovalRequest& request);

  // Takes the posts that it knows out of `posts`, which is all that the worker has.
  void OnFirstReport(service::WorkerId worker, std::set<int64_t>& posts);
  // None if the post is not this iteration's.
  std::optional<gateway::Skip> OnProposal(const gateway::Skip& proposal);
  // Of one report, the acks must come first.
  void OnAcks(const gateway::Report::Acks& acks);
  void OnMark(const gateway::Report::Mark& mark);
  // To be called before the worker leaves the pool.
  void OnLost(service::WorkerId worker);
  // Gives up on the workers that have not come back since a restart.
  void LoseAbsent();
  void OnPoolChanged() { stale_ = true; }
  // Follows the changes of the pool. Mere progress is journaled only if `saves`.
  void Tend(bool saves);
  void ClosePosts();

  // Adds what has changed to the grounds' changes.
  void Flush();

 private:
  using Post = gateway::Iteration::Post;
  using Lane = gateway::Iteration::Lane;

  bool coordinated() const { return request_.has_consumers(); }
  // Without clients it keeps only its lanes' positions, unless its posts have rounds or a cache.
  bool resting() const { return record_.clients().empty() && !coordinated() && !request_.cached(); }
  bool over() const { return record_.finished() || record_.has_failure(); }
  // Whether all lanes have ended, so that only acknowledgements are left to wait for.
  bool served() const;
  std::string Label() const;
  bool IsFinishedFor(uint32_t client, TimePoint now);

  StatusOr<std::vector<service::WorkerId>> Workers() const;
  Status Lease();
  void FollowLeases();
  Post& PostAt(service::WorkerId worker);
  std::vector<int64_t> OpenPosts(std::optional<service::WorkerId> worker = {}) const;
  Post* Find(int64_t post);
  void Close(int64_t post);
  void Lose(int64_t id);
  void DealAgain(const gateway::Delivery& delivery, bool may_have_arrived);
  void CountRepeats(const Post& lost);
  void SettleRounds(Post& post);
  void TellAll();
  void Remove(int64_t post);
  void RemovePassed();
  void EndIfDone();
  void End(const Status& status);
  void Admit(const stock_data::HeartbeatRequest& request, stock_data::HeartbeatResponse& response);
  void SendOrders(const Post& post, bool opens);

  gateway::Iteration record_;
  const stock_data::JobRequest request_;
  const Dataset& dataset_;
  Grounds& grounds_;

  std::optional<service::Leases> leases_;  // Of the lanes in `leased_`.
  std::vector<int> leased_;
  std::optional<Admission> admission_;
  Tally tally_{record_, request_.consumers()};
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
};

}  // namespace headrace::compat::tf_data
