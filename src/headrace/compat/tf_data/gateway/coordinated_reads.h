#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "headrace/proto/data_gateway.pb.h"

namespace headrace::compat::tf_data {

// The most rounds that a task group keeps for consumers that have not asked for them yet.
inline constexpr size_t kRoundsKeptMax = 8;

// Keeps the consumers of one coordinated iteration in step while task groups come and go. In each
// round, every consumer reads one element from every task. Part of the gateway's state machine.
//
// A new group: all consumers must start to use it in the same round. Heartbeats ask them to block
// before some round, and the group is listed once all of them have.
//
// A lost group: it may have answered only some consumers. If A got round 7 from it and B did not, A
// removes its task in round 8 and B in round 7. A then leads by one element, and is given a skip in
// one later round. The count is exact, since a group proposes any skip here before it sends it.
class CoordinatedReads {
 public:
  using TaskGroup = gateway::Iteration::TaskGroup;
  using Redeliver = std::function<void(const gateway::Delivery&)>;

  // Borrows `record`, and `dirty`, which it sets when the record must be journaled.
  CoordinatedReads(gateway::Iteration& record, int64_t consumers, bool& dirty)
      : record_(record), consumers_(consumers), dirty_(dirty) {}

  // Whether a consumer may be ahead. Groups must then propose every round, and not wait long for
  // all consumers: the one ahead may be waiting for the others' step, its buffer full of skips.
  bool uneven() const;

  // Sets the response's block_round, or gives the new groups their first round.
  void OnHeartbeat(const stock_data::HeartbeatRequest& request,
                   stock_data::HeartbeatResponse& response);
  // Whether the consumer may remove the group's task. Once all have, `redeliver` gets the rounds
  // that some consumer missed, and `group` may be deleted.
  bool OnRemoval(TaskGroup& group, const stock_data::RemovalRequest& request,
                 const Redeliver& redeliver);
  // Adds the consumers that must skip the round. A repeated proposal gets the same answer.
  gateway::RoundSkip OnProposal(TaskGroup& group, const gateway::RoundSkip& proposal);
  void Forget(int64_t client);

 private:
  struct Barrier {
    int64_t margin = 2;               // How far ahead of a running consumer the round is set.
    std::map<int64_t, bool> blocked;  // By client, for those that have been asked.
  };

  bool AllBlocked(const stock_data::HeartbeatRequest& request);
  bool RemovedByAll(const TaskGroup& group) const;
  void CountLeads(const TaskGroup& group);
  void NormalizeLeads();  // Leads of 3, 1 and 1 become 2, 0 and 0.
  void DropRemoved();

  gateway::Iteration& record_;
  const int64_t consumers_;
  bool& dirty_;
  std::optional<Barrier> barrier_;  // While consumers are asked to block before block_round.
  int64_t last_skipped_ = 0;        // The latest round that a leading consumer skips.
  std::set<int64_t> settling_;      // The clients that are not known to be past that round.
};

}  // namespace headrace::compat::tf_data
